"""Python imports this at its start, because `ptx-fuel exec` puts this folder on PYTHONPATH."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_hook(name: str) -> object:
    from importlib import util

    spec = util.spec_from_file_location("_ptx_fuel_" + name, os.path.join(_HERE, os.pardir, "hooks", name + ".py"))
    assert spec
    assert spec.loader
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _install_hooks() -> None:
    import json

    vars(_load_hook("startup"))["install"](json.loads(os.environ["PTX_FUEL_HOOKS"]), _load_hook)


def _run_hidden_sitecustomize() -> None:
    """This file hides the one that the user or the distribution has, which must still run."""
    from importlib import machinery, util

    spec = machinery.PathFinder.find_spec(__name__, [path for path in sys.path if os.path.abspath(path) != _HERE])
    if spec and spec.loader:
        sys.modules[__name__] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if "PTX_FUEL_HOOKS" in os.environ and sys.hexversion >= 0x03090000:
    _install_hooks()
_run_hidden_sitecustomize()
