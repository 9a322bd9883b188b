"""A second, simple-minded reader of PTX, and a count that needs no analysis. It shares no code with the product."""

import re

_PIECE = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/)
    | (?P<line>\.(?:version|target|address_size|file|loc)\b[^\n]*|\.section[^}]*\})
    | (?P<header>(?:\.(?:visible|weak|extern)\s+)?\.(?:entry|func)\b[^;{]*;?)
    | (?P<directive>\.[^;]*;)
    | (?P<brace>[{}])
    | (?P<label>[\w$]+\s*:(?!:))
    | (?P<instruction>[^;]*;)""",
    re.DOTALL | re.VERBOSE,
)
COUNTER = "naive_count"


def pieces(text):
    return [(match.lastgroup, match[0]) for match in _PIECE.finditer(text)]


def counting(text):
    """The module with an atomic addition before every instruction, and a kernel `take_count` that reads and resets."""
    out = []
    for kind, piece in pieces(text):
        out += [f"red.global.add.u64 [{COUNTER}], 1;\n", piece] if kind == "instruction" else [piece]
        if piece.startswith(".address_size"):
            out.append(f"\n.global .u64 {COUNTER};\n")
    take = f"""
.visible .entry take_count(.param .u64 out) {{
    .reg .b64 %out, %count;
    ld.param.u64 %out, [out];
    atom.global.exch.b64 %count, [{COUNTER}], 0;
    st.u64 [%out], %count;
    ret;
}}
"""
    return "".join(out) + take
