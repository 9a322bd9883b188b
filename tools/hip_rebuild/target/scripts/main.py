"""`main.py SCRIPT JOB` runs that script, and prints its answer as the last line, since Triton may print before it.

Any Python can read this file, so that one which is too old can say so.
"""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        print(json.dumps({"too_old": ".".join(map(str, sys.version_info[:2]))}))
        sys.exit()
    for stream in (sys.stdout, sys.stderr):
        # Triton prints paths, which the code page of a Windows pipe may not be able to spell.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # An embedded Python does not put a script's folder on its path.
    sys.path.insert(0, os.path.dirname(__file__))
    print("\n" + json.dumps(importlib.import_module(sys.argv[1]).main(json.loads(sys.argv[2]))))
