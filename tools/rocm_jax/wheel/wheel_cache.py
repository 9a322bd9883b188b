"""Wheels that are kept between runs: `FOLDER/KEY/SHA256/NAME.whl`. Only the holder of FOLDER's lock may change it."""

import glob
import os
from typing import NamedTuple, Optional

from gpuforge.base import digests, files


class WheelCache(NamedTuple):
    folder: str

    def get(self, key: str) -> Optional[str]:
        """The wheel, if it is there and intact."""
        for path in glob.glob(os.path.join(glob.escape(self._place(key)), "*", "*.whl")):
            if digests.of_file(path) == os.path.basename(os.path.dirname(path)):
                return path
        return None

    def put(self, key: str, wheel: str) -> str:
        """Move a wheel here, from the same file system."""
        self.drop(key)
        path = os.path.join(self._place(key), digests.of_content(wheel), os.path.basename(wheel))
        os.makedirs(os.path.dirname(path))
        os.replace(wheel, path)
        return path

    def drop(self, key: str) -> None:
        files.discard(self._place(key))

    def _place(self, key: str) -> str:
        return os.path.join(self.folder, key[:24])
