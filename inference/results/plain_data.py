"""Specs and families as JSON. It names their classes, and holds no code."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ...models.part import Part


def encode(tree: Any, arrays: dict[str, np.ndarray] | None = None) -> str:
    """Given `arrays`, put each array there unless it is there already, and write its key.

    What is not plain data, such as a user's `.dist()`, is written as its class's name alone.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and arrays is not None and value.ndim:
            key = next((k for k, x in arrays.items() if x is value), f"array_{len(arrays)}")
            arrays[key] = value
            return {"array": key}
        if isinstance(value, np.ndarray | np.generic):
            return {"numbers": value.tolist()}
        if isinstance(value, type):
            return {"type": value.__name__}
        names = [field.name for field in fields(value) if field.init] if is_dataclass(value) else []
        return {"class": type(value).__name__, "fields": {n: getattr(value, n) for n in names}}

    return json.dumps(tree, default=plain)


def decode(text: str, arrays: Any = None) -> Any:
    """The reverse. Only classes that this program has already defined can be made."""
    classes = {each.__name__: each for each in subclasses(Part)}

    def known(name: str) -> type:
        if name not in classes:
            raise ValueError(
                f"This needs {name}, which is not defined. A saved fit holds no code: if that is "
                "a class of your own, import or define it first."
            )
        return classes[name]

    def made(stored: dict[str, Any]) -> Any:
        match stored:
            case {"array": key}:
                return arrays[key].values
            case {"numbers": numbers}:
                return np.array(numbers)[()]
            case {"type": name}:
                return known(name)
            case {"class": name, "fields": given}:
                return known(name)(**{key: _tuples(each) for key, each in given.items()})
        return stored

    return _tuples(json.loads(text, object_hook=made))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def subclasses(base: Any) -> Iterator[type]:
    for each in base.__subclasses__():
        yield each
        yield from subclasses(each)
