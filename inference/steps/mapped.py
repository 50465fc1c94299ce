"""Pickles whose large arrays are mapped from files, so that spawned processes share them."""

import pickle
import uuid
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

_LARGE = 2**20  # bytes


class Mapped:
    """Unpickles as `value`, for as long as `folder` lasts.

    The maps are copy-on-write, so a process shares exactly what it would have after a fork.
    """

    def __init__(self, value: Any, folder: Path) -> None:
        self.value, self.folder = value, folder

    def __reduce__(self) -> tuple[Any, ...]:
        paths: list[Path] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE:
                return True
            paths.append(self.folder / f"{uuid.uuid4().hex}.npy")
            np.save(paths[-1], np.asarray(buffer.raw()))
            return False

        return _load, (cloudpickle.dumps(self.value, 5, stays_in_pickle), paths)


def _load(payload: bytes, paths: list[Path]) -> Any:
    return pickle.loads(payload, buffers=[np.load(path, mmap_mode="c") for path in paths])
