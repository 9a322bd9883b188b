"""What a test's program uses in place of CUDA. Every kernel takes (out, n)."""

import ctypes
import re
from ctypes import c_uint, c_void_p

from ptx_fuel_support.emulator import Machine

_VARIABLE = re.compile(
    r"^[^\n/]*\.(?:global|const) [^\n]*?\.[bu](\d+) ([\w$]+)(?:\[(\d+)\])?(?: = ([^;]*))?;", re.MULTILINE
)
_functions = {}

driver = ctypes.CDLL("libcuda.so.1")
for _name in ("module", "symbol", "function", "begin_capture"):
    getattr(driver, f"standin_{_name}").restype = c_void_p
driver.standin_has_subscriber.restype = ctypes.c_bool


@ctypes.CFUNCTYPE(None, c_void_p, c_uint, c_uint, c_uint)
def _run(function, grid, block, n):
    module, name = _functions[function]
    module.run(name, grid, block, n)


class Module:
    """Several texts stand for a device link."""

    def __init__(self, *texts):
        assert driver.cuInit(0) == 0
        driver.standin_set_runner(_run)
        text = "\n".join(texts)
        self.handle = c_void_p(driver.standin_module())
        self._machine, self._variables = Machine(_VARIABLE.sub("", text)), []
        self._out = self._machine.allocate(4096)
        driver.standin_symbol(self.handle, b"loaded", b"1", ctypes.c_size_t(1))
        for bits, name, length, initial in _VARIABLE.findall(text):
            values = b"".join(int(each, 0).to_bytes(int(bits) // 8, "little") for each in re.findall(r"\w+", initial))
            data = values.ljust(int(length or 1) * int(bits) // 8, b"\0")
            address = driver.standin_symbol(self.handle, name.encode(), data, ctypes.c_size_t(len(data)))
            self._machine.symbols[name] = self._machine.allocate(len(data))
            if not name.startswith(("__fuel_map", "__fuel_tag", "__fuel_serial", "__fuel_calls")):
                self._variables.append(
                    (self._machine.symbols[name], (ctypes.c_ubyte * len(data)).from_address(address))
                )

    def function(self, name):
        handle = driver.standin_function(self.handle, name.encode(), None)
        _functions[handle] = self, name
        return c_void_p(handle)

    def kernel(self, name):
        """A handle that is bound to no context, as the CUDA runtime launches."""
        return c_void_p(driver.standin_function(None, name.encode(), self.function(name)))

    def run(self, name, grid, block, n):
        memory = self._machine.memory
        memory.clear()
        for start, data in self._variables:
            memory.update((start + at.start(), at[0][0]) for at in re.finditer(rb"[^\0]", bytes(data)))
        self._machine.launch(name, grid, block, self._out, n)
        self.output = int.from_bytes(self._machine.read(self._out, 4), "little")
        for address, value in memory.items():
            for start, data in self._variables:
                if 0 <= address - start < len(data):
                    data[address - start] = value


def launch(function, n=0, *, grid=1, block=1, stream=None, call="standin_launch"):
    return getattr(driver, call)(function, grid, block, c_uint(n), stream)


def new_stream():
    stream = c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), 0)
    return stream


def captured(record):
    """The graph of what `record(stream)` launches."""
    stream = new_stream()
    graph = c_void_p(driver.standin_begin_capture(stream))
    record(stream)
    driver.standin_end_capture(stream)
    return graph
