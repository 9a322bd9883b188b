"""Stand-in: extract_dlss_ptx.py DLL OUT_DIR"""

import re
import sys
from pathlib import Path

dll, out = map(Path, sys.argv[1:])
out.mkdir(parents=True, exist_ok=True)
for number, module in enumerate(re.findall(rb"\.version [^\0]+", dll.read_bytes())):
    (out / f"module-{number}.ptx").write_bytes(module)
