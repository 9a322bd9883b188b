"""Stand-in: gen_enc0_m.py TRANSLATED.comp OUT.comp"""

import sys
from pathlib import Path

translated, out = map(Path, sys.argv[1:])
declarations, _, body = translated.read_text().rstrip().removesuffix("}").partition("void main()")
out.write_text(
    f"{declarations}#extension GL_GOOGLE_include_directive : require\n"
    f'#include "enc0_m_decl.glsl"\nvoid main(){body}#include "enc0_m_tail.glsl"\n}}\n'
)
