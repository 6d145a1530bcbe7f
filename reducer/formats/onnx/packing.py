"""Arrays on their way to worker.py and back."""

from __future__ import annotations

import threading
import weakref

import numpy as np

from reducer.core import Array, arrays
from reducer.core.reference import Feeds
from reducer.system import folders

# From this many bytes on, an input is written once, to a file that each run maps. To send GPT-2's embedding
# table with each request cost 2 s for each accepted candidate.
_LARGE = 8 << 20


class Packer:
    """It belongs to one job: between two jobs, a caller may change the numbers in an array."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[int, tuple[weakref.ref[Array], folders.Temporary]] = {}  # by the id of a live array

    def pack(self, feeds: Feeds, wanted: frozenset[str]) -> list[dict[str, object]]:
        """An array that several feeds share is packed once."""
        fed = {id(array): array for feed in feeds for name, array in feed.items() if name in wanted}
        once = {key: (array.dtype.name, array.shape, self._data_of(array)) for key, array in fed.items()}
        return [{name: once[id(array)] for name, array in feed.items() if name in wanted} for feed in feeds]

    def _data_of(self, array: Array) -> bytes | str:
        """Return the bytes, or the path of a file that has them."""
        if array.nbytes < _LARGE or array.dtype.hasobject:
            return array.tobytes()
        key = id(array)
        with self._lock:
            if key not in self._files:
                folder = folders.Temporary()
                with folders.writing_to(folder.path), (folder.path / "array").open("wb") as file:
                    arrays.write(array, file)
                self._files[key] = weakref.ref(array, lambda _: self._files.pop(key)), folder
            return str(self._files[key][1].path / "array")


def unpack(packed: tuple[str, tuple[int, ...], bytes], brief: bool) -> Array:
    dtype, shape, data = packed
    return np.broadcast_to(np.zeros((), dtype), shape) if brief else np.frombuffer(data, dtype).reshape(shape)
