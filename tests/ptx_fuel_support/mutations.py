"""Seeded damage to PTX. Some of it leaves the PTX valid, and ptxas says which."""

import random
import re

from ptx_fuel_support import naive, programs

_INSERTED = [
    '.pragma "nounroll";',
    ".reg .b32 %spare<3>;",
    ".reg .b32 %x;",
    ".local .align 4 .b8 frame[8];",
    ".target sm_75\n",
    "SPARE:",
    "{ }",
    "{ INNER: bra INNER; }",
    "{ put: .callprototype _ (); }",
    "LIST: .branchtargets B<2>;",
    "@%p ret;",
    "@!%p exit;",
    "@%p trap;",
    "ret.uni;",
    "bar.sync 0;",
    "@%p bra B0;",
    "bra.uni B1;",
    "mov.u32 %x, 1 ? 2 : 3 << 1;",
    "call nothing;",
    "/* ret; */",
]


def statements_changed(seed):
    """Statements are added, dropped, repeated, moved or put in braces."""
    rng = random.Random(seed)
    source = programs.compiled("awkward.ptx") if seed % 3 == 0 else programs.random_graph(seed)
    pieces = [piece for _, piece in naive.pieces(source)]
    for _ in range(rng.randint(1, 3)):
        places = [at for at, piece in enumerate(pieces) if piece.endswith((";", ":"))]
        at, other = rng.choice(places), rng.choice(places)
        change = rng.randrange(6)
        if change == 0:
            pieces[at], pieces[other] = pieces[other], pieces[at]
        elif change == 1:
            pieces[at], pieces[min(at + 6, len(pieces) - 1)] = (
                "{" + pieces[at],
                pieces[min(at + 6, len(pieces) - 1)] + "}",
            )
        else:
            pieces[at] = (
                rng.choice(["", pieces[at] + pieces[other]]) if change == 2 else rng.choice(_INSERTED) + pieces[at]
            )
    return "".join(pieces)


def tokens_changed(seed):
    rng = random.Random(seed)
    source = programs.compiled("awkward.ptx") if seed % 3 == 0 else programs.random_graph(seed)
    words = re.findall(r"[\w%$.]+|\s+|.", source)
    strays = [*'{};:@"#(),<[=?\0', "/*", "0f3F800000", "9" * 30, ".func", ".entry", ".section", ".source_begin"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at : at + rng.choice([0, 1, 1, 4, 9999])] = rng.choices(rng.choice([words, strays]), k=rng.randrange(3))
        words += [" "]
    return "".join(words)
