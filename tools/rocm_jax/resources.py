"""The files that come with this package, whether it is a folder or a zipapp."""

import os
import sys
from typing import Any, Dict

# The folder or the zipapp that holds the packages rocm_jax and gpuforge.
HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def read(name: str) -> bytes:
    """The file with that path below HOME."""
    loader: Any = sys.modules[__name__].__loader__
    return bytes(loader.get_data(os.path.join(os.path.dirname(os.path.dirname(__file__)), name)))


def below(folder: str) -> Dict[str, bytes]:
    """Each file under that folder of HOME, by its path from the folder. Bytecode is left out."""
    if os.path.isfile(HOME):
        import zipfile

        with zipfile.ZipFile(HOME) as archive:
            names = [name[len(folder) + 1 :] for name in archive.namelist() if name.startswith(folder + "/")]
    else:
        top = os.path.join(HOME, folder)
        names = [os.path.relpath(os.path.join(place, name), top) for place, _, found in os.walk(top) for name in found]
    return {name: read(f"{folder}/{name}") for name in sorted(names) if "__pycache__" not in name}
