"""Runs integer PTX on the CPU, metered or not, and counts the instructions that threads reach.

Of a matrix instruction it knows only that all its threads must be there.
Threads take turns in a seeded order, and `activemask` sometimes splits a warp, as hardware may.
"""

import functools
import itertools
import operator
import random
import re
from collections import defaultdict

from ptx_fuel.totals import Totals
from ptx_fuel_support.naive import pieces

_CODE = 1 << 40  # function pointers start here
_STACK = 1 << 24
_ARITHMETIC = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "cvta": lambda a: a,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "rem": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "neg": operator.neg,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": lambda a, b: a << min(b & 0xFFFFFFFF, 64),
    "shr": lambda a, b: a >> min(b & 0xFFFFFFFF, 64),
    "bfe": lambda a, start, length: a >> start & (1 << length) - 1,
    "popc": int.bit_count,
    "bfind": lambda a: a.bit_length() - 1,
    "selp": lambda a, b, p: a if p else b,
}


class Trap(Exception):
    pass


class Function:
    def __init__(self, header):
        found = re.search(r"\.(?:entry|func)\s*(\([^)]*\))?\s*([\w$]+)\s*(\([^)]*\))?", header)
        self.results, self.parameters = (re.findall(r"([\w$%]+)(?:\[\d*\])?\s*[,)]", found[at] or "") for at in (1, 3))
        self.name = found[2]
        self.code, self.labels, self.tables, self.locals = [], {}, {}, {}

    def label(self, name, scope):
        return next(self.labels[scope[:n], name] for n in range(len(scope), 0, -1) if (scope[:n], name) in self.labels)


class Machine:
    def __init__(self, text, seed=0):
        self.memory = defaultdict(int)
        self.symbols, self.functions = {}, {}
        self.executed = 0
        self._free = 1 << 12
        self._random = random.Random(seed)
        self._read(text)
        self._words = self.allocate(24)

    def allocate(self, size):
        address, self._free = self._free, self._free + size + -size % 16
        return address

    def totals(self):
        _store(self.memory, self._words, 24, 0)
        self.launch("finalize_kernel", 1, 1, self._words, self._words + 8, self._words + 16)
        return Totals(*(_load(self.memory, self._words + offset, 8) for offset in (0, 8, 16)))

    def read(self, address, size):
        return bytes(self.memory[address + at] for at in range(size))

    def launch(self, kernel, grid, block, *arguments, patience=3_000_000):
        self._deadline = self.executed + patience
        for number in self._random.sample(range(grid), grid):
            special = {
                f"%{name}.{axis}": int(name[0] == "n") for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "yz"
            }
            special |= {"%ntid.x": block, "%nctaid.x": grid, "%ctaid.x": number, "%smid": self._random.randrange(132)}
            shared = defaultdict(int)
            values = [_bytes(value) for value in arguments]
            self._schedule(
                {
                    tid: self._run(
                        self.functions[kernel],
                        values,
                        special | {"%tid.x": tid, "%laneid": tid % 32, "%lanemask_lt": (1 << tid % 32) - 1},
                        {"shared": shared, "local": defaultdict(int)},
                        _STACK,
                    )
                    for tid in range(block)
                }
            )

    def _read(self, text):
        scope, numbers, label, function = (), itertools.count(), None, None
        for kind, piece in pieces(text):
            if kind == "header":
                function = Function(piece)
                self.functions[function.name] = function
                self.symbols.setdefault(function.name, _CODE + len(self.symbols))
            elif kind == "brace":
                scope = (*scope, next(numbers)) if piece == "{" else scope[:-1]
            elif kind == "label":
                label = piece.rstrip(": ")
                function.labels[scope, label] = len(function.code)
            elif kind == "instruction":
                guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?([\w.]+)\s*(.*);", piece, re.DOTALL).groups()
                operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,]+", re.sub(r"\s", "", rest))
                function.code.append((guard, name.split("."), operands, scope))
            elif piece.startswith(".branchtargets"):
                function.tables[label] = re.findall(r"[\w$]+", piece)[1:]
            elif kind == "directive" and (
                found := re.search(r"\.(global|const|shared|local) .*?([\w$]+)(?:\[(\d+)\])?\s*(?:=(.*))?;", piece)
            ):
                space, name, length, initial = found.groups()
                if space == "local":
                    function.locals[name] = 16 * len(function.locals)
                    continue
                self.symbols[name] = self.allocate(int(length or 1) * (1 if ".b8 " in piece else 8))
                for at, word in enumerate(re.findall(r"[\w$]+", initial or "")):
                    _store(self.memory, self.symbols[name] + 8 * at, 8, self.symbols.get(word) or int(word, 0))

    def _schedule(self, threads):
        """Run each thread to its next collective instruction, then answer one group that is complete."""
        waiting = {}
        answers = dict.fromkeys(threads)
        while answers:
            for tid, answer in answers.items():
                try:
                    waiting[tid] = threads[tid].send(answer)
                except StopIteration:
                    waiting.pop(tid, None)
                if waiting.get(tid) == ("exit",):
                    del waiting[tid]
            candidates = self._random.sample(sorted(waiting), len(waiting))
            answers = next(filter(None, (self._answers(tid, waiting) for tid in candidates)), None)
            assert answers or not waiting, "deadlock"

    def _answers(self, tid, waiting):
        kind, *details = waiting[tid]
        warp = [other for other in waiting if other // 32 == tid // 32]
        if kind == "turn":
            return {tid: None}
        if kind == "bar":
            if any(each[0] != "bar" for each in waiting.values()):
                return None
            return dict.fromkeys(waiting, sum(sum(each[1:]) for each in waiting.values()))
        if kind == "wait":  # All the lanes that remain must wait for a `wgmma` together.
            return dict.fromkeys(warp) if all(waiting[other] == waiting[tid] for other in warp) else None
        if kind in ("mma", "wgmma"):
            size = 32 if kind == "mma" else 128
            group = [other for other in waiting if other // size == tid // size]
            if any(waiting[other] != waiting[tid] for other in group):
                return None
            assert len(group) == size, f"{kind} without all its threads"
            return dict.fromkeys(group)
        if kind == "activemask":
            together = [other for other in warp if waiting[other] == waiting[tid]]
            if self._random.random() < 0.2:
                together = self._random.sample(together, self._random.randint(1, len(together)))
            return dict.fromkeys(together, sum(1 << other % 32 for other in together))
        members = [other for other in warp if details[0] >> other % 32 & 1]
        if any(waiting[other][:2] != waiting[tid][:2] for other in members):
            return None
        lanes = {other % 32: waiting[other][2] for other in members}
        return dict.fromkeys(members, lanes)

    def _run(self, function, arguments, special, spaces, stack):
        stack -= 16 * len(function.locals) + 16
        registers = special | {name: stack + offset for name, offset in function.locals.items()}
        parameters = defaultdict(lambda: defaultdict(int), zip(function.parameters, arguments, strict=True))

        registers |= {name: _load(content, 0, 4) for name, content in parameters.items() if name[0] == "%"}

        def value(operand):
            if operand in registers:
                return registers[operand]
            if operand[0] == "!":
                return int(not registers[operand[1:]])
            if operand[0] == "{":
                low, high = map(value, _names(operand))
                return high << 32 | low
            return self.symbols[operand] if operand in self.symbols else int(operand, 0)

        def place(words, operand):
            base, _, offset = operand[1:-1].partition("+")
            if "param" in words:
                return parameters[base], int(offset or 0)
            return next((spaces[w] for w in words if w in spaces), self.memory), value(base) + int(offset or 0)

        at = 0
        while at < len(function.code):
            guard, words, operands, scope = function.code[at]
            at += 1
            self.executed += 1
            assert self.executed < self._deadline, "the kernel does not stop"
            if self.executed % 997 == 0:
                yield ("turn",)
            if guard and not value(guard):
                continue
            op = words[0]
            bits, signed = _type(words[-1])
            if op == "bra":
                at = function.label(operands[0], scope)
            elif op == "brx":
                at = function.label(function.tables[operands[1]][value(operands[0])], scope)
            elif op == "ret":
                break
            elif op == "trap":
                raise Trap
            elif words[:2] == ["bar", "red"]:
                registers[operands[0]] = yield (op, value(operands[2]))
            elif words[:2] == ["wgmma", "wait_group"]:
                yield ("wait", at)
            elif op in ("membar", "nanosleep"):
                pass
            elif op in ("exit", "bar", "mma", "wgmma"):
                yield (op,)
            elif op == "call":
                results = _names(operands[0]) if operands[0][0] == "(" else []
                target, *rest = operands[bool(results) :]
                callee = next(each for name, each in self.functions.items() if self.symbols[name] == value(target))
                passed = [
                    _bytes(registers[name]) if name in registers else parameters[name].copy()
                    for name in (_names(rest[0]) if rest and rest[0][0] == "(" else [])
                ]
                returned = yield from self._run(callee, passed, special, spaces, stack)
                for name, content in zip(results, returned, strict=True):
                    parameters[name] = content
                    registers |= {name: _load(content, 0, 4)} if name[0] == "%" else {}
            elif op == "activemask":
                registers[operands[0]] = yield (op, function.name, at)
            elif op == "vote":
                votes = yield (op, value(operands[2]), value(operands[1]))
                ballot = sum(vote << lane for lane, vote in votes.items())
                registers[operands[0]] = (
                    ballot if "ballot" in words else int(ballot > 0 if "any" in words else all(votes.values()))
                )
            elif op == "redux":
                lanes = yield (op, value(operands[2]), value(operands[1]))
                registers[operands[0]] = sum(lanes.values()) % (1 << 32)
            elif op == "match":
                lanes = yield (op, value(operands[2]), value(operands[1]))
                mask, _, is_alike = operands[0].partition("|")
                registers[is_alike] = int(len(set(lanes.values())) == 1)
                registers[mask] = value(operands[2]) if registers[is_alike] else 0
            elif op == "shfl":
                own, lane = value(operands[1]), special["%laneid"]
                lanes = yield (op, value(operands[4]), own)
                source = {"bfly": lane ^ value(operands[2]), "down": lane + value(operands[2])}.get(
                    words[2], value(operands[2])
                )
                registers[operands[0].partition("|")[0]] = lanes.get(source, own)
            elif op == "ld":
                memory, address = place(words, operands[1])
                for number, name in enumerate(_names(operands[0])):
                    registers[name] = _load(memory, address + number * bits // 8, bits // 8)
            elif op == "st":
                memory, address = place(words, operands[0])
                for number, name in enumerate(_names(operands[1])):
                    _store(memory, address + number * bits // 8, bits // 8, value(name))
            elif op in ("atom", "red"):
                memory, address = place(words, operands[-2])
                old = _load(memory, address, bits // 8)
                _store(memory, address, bits // 8, _ARITHMETIC[words[-2]](old, value(operands[-1])))
                if op == "atom":
                    registers[operands[0]] = old
            elif op == "setp":
                holds = getattr(operator, words[1])(*(_as(value(each), bits, signed) for each in operands[1:3]))
                registers[operands[0]] = (
                    _ARITHMETIC[words[2]](holds, value(operands[3])) if operands[3:] else int(holds)
                )
            elif operands[0][0] == "{":
                low, high = _names(operands[0])
                registers[high], registers[low] = divmod(value(operands[1]), 1 << bits // 2)
            else:
                sources = [_as(value(each), bits, signed) for each in operands[1:]]
                if op == "mad" and "wide" in words:
                    sources[2] = value(operands[3])
                result = _ARITHMETIC[op](*sources) >> (bits if "hi" in words else 0)
                width = 2 * bits if "wide" in words else _type(words[-2])[0] if op == "cvt" else bits
                registers[operands[0]] = result % (1 << (32 if op in ("bfind", "popc") else width))
        return [_bytes(registers[name]) if name[0] == "%" else parameters[name] for name in function.results]


@functools.cache
def _type(word):
    return (int(word[1:]), word[0] == "s") if word[1:].isdigit() else (1, False)


def _as(number, bits, signed):
    number %= 1 << bits
    return number - (1 << bits) if signed and number >> (bits - 1) else number


def _names(operand):
    return [name for name in operand.strip("(){}").split(",") if name]


def _bytes(number):
    return defaultdict(int, enumerate(number.to_bytes(8, "little")))


def _load(memory, address, size):
    return sum(memory[address + at] << 8 * at for at in range(size))


def _store(memory, address, size, number):
    memory.update(enumerate((number % (1 << 8 * size)).to_bytes(size, "little"), address))
