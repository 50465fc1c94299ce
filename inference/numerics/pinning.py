"""Hand a large NamedTuple of arrays to kernels as one pointer.

Numba takes a tuple apart at every call from Python, and passes each array's fields from function to
function. For a chain's state, that costs more than a whole update of a small model.
"""

import ctypes
from collections.abc import Hashable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import imputils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

# For each form of tuple: its pointer's type, and the C structure in which Numba would hold it.
_LAYOUTS: dict[Hashable, tuple[Any, Any]] = {}
_GENERATOR_WORDS = 9
_BY_POINTER: set[type] = set()


def pin[T](value: T) -> T:
    """A stand-in for a NamedTuple, whose fields kernels can read. The arrays are not copied.

    A kernel must not hand Python one of those arrays, which have no owner there.
    It is for kernels only, and cannot be pickled.
    """
    stand_in: Any = _Pinned(value)
    return stand_in


def by_pointer[T: type](kind: T) -> T:
    """As a field of a pinned tuple, such a NamedTuple is read as pinned too, and is not unpacked.

    A helper that is given it then takes one word, and not every field of every array.
    """
    _BY_POINTER.add(kind)
    return kind


class _Pinned:
    """The structure is written here, since compiling Numba's way to do so takes seconds."""

    def __init__(self, value: Any) -> None:
        self.value = value  # which keeps alive all that the structure points to
        form, words = _flatten(value)
        if form not in _LAYOUTS:
            kind = numba.typeof(value)
            _LAYOUTS[form] = _PointerType(kind), _layout(kind)
        self._numba_type_, layout = _LAYOUTS[form]
        self.structure = layout(*words)
        self.address = ctypes.addressof(self.structure)


def _flatten(value: Any) -> tuple[Any, Any]:
    """What decides a value's type in Numba, and its fields in the order of Numba's data model."""
    if isinstance(value, np.ndarray):
        flags, data = value.flags, value.__array_interface__["data"][0]
        form = value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
        return form, (0, 0, value.size, value.itemsize, data, *value.shape, *value.strides)
    if isinstance(value, tuple):
        forms, words = zip(*map(_flatten, value), strict=True) if value else ((), ())
        return (type(value), forms), words
    if isinstance(value, _Pinned):
        return value._numba_type_, value.address
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator.ctypes
        calls = bits.next_uint64, bits.next_uint32, bits.next_double
        addresses = (ctypes.cast(each, ctypes.c_void_p).value for each in calls)
        return type(value), (0, bits.state_address, bits.state.value, *addresses, 0, 0, 0)
    return type(value), value.item() if isinstance(value, np.generic) else value


def _layout(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return ctypes.c_ssize_t * (5 + 2 * kind.ndim)
    if isinstance(kind, types.BaseTuple):
        fields = [(f"field{i}", _layout(each)) for i, each in enumerate(kind.types)]  # type: ignore[attr-defined]
        return type("Tuple", (ctypes.Structure,), {"_fields_": fields})
    if isinstance(kind, _PointerType):
        return ctypes.c_size_t
    if isinstance(kind, types.NumPyRandomGeneratorType):
        return ctypes.c_size_t * _GENERATOR_WORDS
    if isinstance(kind, types.Boolean | types.Integer | types.Float):
        return np.ctypeslib.as_ctypes_type(np.dtype(str(kind)))
    raise TypeError(f"A pinned tuple holds arrays, numbers, Generators and tuples, but not {kind}.")


class _PointerType(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Pinned({target})")


def _as_field(kind: Any) -> Any:
    return _PointerType(kind) if getattr(kind, "instance_class", None) in _BY_POINTER else kind


@register_model(_PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _PointerType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@unbox(_PointerType)
def _unbox(kind: _PointerType, pinned: Any, call: Any) -> NativeValue:
    address = call.pyapi.object_getattr_string(pinned, "address")
    pointer = call.pyapi.long_as_voidptr(address)
    call.pyapi.decref(address)
    return NativeValue(call.builder.bitcast(pointer, call.context.get_value_type(kind)))


@infer_getattr
class _Fields(AttributeTemplate):
    key = _PointerType

    def generic_resolve(self, kind: _PointerType, name: str) -> Any:  # type: ignore[override]
        fields = dict(zip(kind.target.fields, kind.target.types, strict=True))
        return _as_field(fields.get(name))


@lower_getattr_generic(_PointerType)
def _read_field(context: Any, builder: Any, kind: _PointerType, pointer: Any, name: str) -> Any:
    position = kind.target.fields.index(name)
    index = context.get_value_type(types.int32)
    place = builder.gep(pointer, [index(0), index(position)], inbounds=True)
    if _as_field(stored := kind.target.types[position]) != stored:
        return place
    field = builder.load(place)
    # The tuple never changes, so a loop need not read it again.
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return imputils.impl_ret_borrowed(context, builder, stored, field)
