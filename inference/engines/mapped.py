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
        self.paths: list[Path] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE:
                return True
            self.paths.append(folder / f"{uuid.uuid4().hex}.npy")
            np.save(self.paths[-1], np.asarray(buffer.raw()))
            return False

        self.payload = cloudpickle.dumps(value, 5, stays_in_pickle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.payload, self.paths)


def _load(payload: bytes, paths: list[Path]) -> Any:
    return pickle.loads(payload, buffers=[np.load(path, mmap_mode="c") for path in paths])
