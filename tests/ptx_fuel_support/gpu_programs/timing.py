"""Lets the benchmark time a program's cases in turns with other processes: a name on stdin, microseconds on stdout."""

import contextlib
import json
import os
import sys

CORES = sorted(os.sched_getaffinity(0))[-4:]


def serve(cases, measure, **own_measures):
    for case in cases.values():
        for _ in range(3):
            case()
    # The cores of a shared host differ in speed, so every process is timed on the same ones.
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), CORES)
    print(json.dumps(list(cases)), flush=True)
    for name in sys.stdin:
        print(own_measures.get(name.strip(), measure)(cases[name.strip()]), flush=True)
