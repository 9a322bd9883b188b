"""Imports go one way: task, session, a tool's cli, its modules, gpuforge."""

import ast
import graphlib
import sys

import pytest

from gpuforge import TOOLS
from gpuforge.base import locations

# A stand-in for a user's checkout, whose scripts import each other.
DATA = locations.PACKAGES / "rr_native/standin/engine"
MODULES = {
    ".".join(path.relative_to(locations.PACKAGES).with_suffix("").parts).removesuffix(".__init__"): path
    for path in locations.PACKAGES.rglob("*.py")
    if not path.is_relative_to(DATA) and "example" not in path.relative_to(locations.PACKAGES).parts
}


def imports(module):
    """All that it imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in MODULES else node.module for member in members}
    return found


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def allowed(module, imported):
    if within(imported, "invoke", "nox", "gpuforge.automation"):
        return within(module, "gpuforge.automation", "gpuforge.__main__")
    if within(imported, "gpuforge.commands"):
        return within(module, "gpuforge.commands")
    if within(imported, *TOOLS):
        tool = imported.split(".")[0]
        return module == f"{tool}.__main__" if imported == f"{tool}.cli" else within(module, tool)
    return not within(module, "rocm_jax") or imported.split(".")[0] in sys.stdlib_module_names


@pytest.mark.parametrize("package", ["gpuforge", *TOOLS])
def test_imports_go_one_way(package):
    edges = [(module, name) for module in MODULES if within(module, package) for name in imports(module)]
    assert edges
    assert [edge for edge in edges if not allowed(*edge)] == []


def test_no_modules_import_each_other():
    graph = {module: imports(module) & MODULES.keys() - {module} for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()
