"""Lets the benchmark time a program's cases in turns with other processes: a name on stdin, microseconds on stdout."""

import json
import sys


def serve(cases, measure):
    for case in cases.values():
        for _ in range(3):
            case()
    print(json.dumps(list(cases)), flush=True)
    for name in sys.stdin:
        print(measure(cases[name.strip()]), flush=True)
