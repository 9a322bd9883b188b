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
COUNTER, LINES = "naive_count", "naive_lines"
_TAKE = f"""
.visible .entry take_count(.param .u64 out) {{
    .reg .b64 %out, %count;
    ld.param.u64 %out, [out];
    atom.global.exch.b64 %count, [{COUNTER}], 0;
    st.u64 [%out], %count;
    ret;
}}
"""


def pieces(text):
    return [(match.lastgroup, match[0]) for match in _PIECE.finditer(text)]


def counting(text):
    """The module with an atomic addition before every instruction, and a kernel `take_count` that reads and resets."""
    out = []
    for kind, piece in pieces(text):
        out += [f"red.global.add.u64 [{COUNTER}], 1;\n", piece] if kind == "instruction" else [piece]
        if piece.startswith(".address_size"):
            out.append(f"\n.global .u64 {COUNTER};\n")
    return "".join(out) + _TAKE


def counting_lines(text):
    """The module with an atomic addition before every instruction, to a word of `naive_lines` that is its own.

    The second result has each instruction's file and line, which are ("", 0) if it has none.
    """
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
    out, places, place = [], [], ("", 0)
    for kind, piece in pieces(text):
        if kind == "header":
            place = ("", 0)
        elif found := re.match(r"\.loc\s+(\d+)\s+(\d+)", piece):
            place = (files[found[1]], int(found[2])) if int(found[2]) else ("", 0)
        elif kind == "instruction":
            out.append(f"red.global.add.u64 [{LINES}+{8 * len(places)}], 1;\n")
            places.append(place)
        out.append(piece)
    declaration = f".address_size 64\n.visible .global .align 8 .u64 {LINES}[{len(places)}];"
    return "".join(out).replace(".address_size 64", declaration), places


def by_line(places, data):
    """From the bytes of `naive_lines`, for each line: the most threads at one instruction, and the sum over them."""
    lines = {}
    for place, threads in zip(places, memoryview(data).cast("Q"), strict=True):
        most, total = lines.get(place, (0, 0))
        lines[place] = max(most, threads), total + threads
    return lines


def network_count(text, prices):
    """The module with a count by the rule of TIG's network, made line by line, and the kernel `take_count`."""
    out, state, run, lines = [], "outside", 0, [line for line in text.split("\n") if line.strip()]
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        bare, before, after = line.strip(), [], []
        if state == "outside" and bare.startswith((".visible .entry", ".func")):
            state = "header"
        elif state == "header" and bare == "{":
            state, after = "body", [".reg .u64 %gathered;", "mov.u64 %gathered, 0;"]
        elif state == "body" and bare == "}":
            state = "outside"
        elif state == "body":
            run += prices.get(bare.split()[0], 0)
            if bare == "ret;" or following.strip() == "}" or ("bra" in bare and not bare.startswith("//")):
                before, run = [f"add.u64 %gathered, %gathered, {run};"], 0
            before += [f"red.global.add.u64 [{COUNTER}], %gathered;"] * 2 if bare == "ret;" else []
        out += [*before, line, *after, *([f".global .u64 {COUNTER};"] if bare.startswith(".address_size") else [])]
    return "\n".join(out) + _TAKE
