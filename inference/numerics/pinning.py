"""Hand a large NamedTuple of arrays to kernels as one pointer.

Numba takes a tuple apart at every call from Python, and passes each array's fields from function to
function. For a chain's state, that costs more than a whole update of a small model.
"""

import functools
from typing import Any

from numba import types
from numba.core import imputils
from numba.core.typing.templates import AttributeTemplate
from numba.experimental import structref
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from .jit import kernel


def pin[T](value: T) -> T:
    """A stand-in for a NamedTuple, whose fields kernels can read. The arrays are not copied.

    It is for kernels only, and cannot be pickled.
    """
    stand_in: Any = _Pinned(value)
    return stand_in


class _Pinned:
    def __init__(self, value: Any) -> None:
        self.value = value  # Numba's copy would not keep a Generator alive
        self.owner, self.address = _hold(value)
        self._numba_type_ = _pointer_to(self.owner._type)


@structref.register
class _OwnerType(types.StructRef):
    """Numba's own copy of the tuple, which keeps its arrays alive."""


class _Owner(structref.StructRefProxy):
    pass


structref.define_proxy(_Owner, _OwnerType, ["value"])


@intrinsic
def _address(_: Any, owner: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = context.make_helper(builder, owner, arguments[0]).meminfo
        data = context.nrt.meminfo_data(builder, memory)
        return builder.ptrtoint(data, context.get_value_type(types.intp))

    return types.intp(owner), emit


@kernel
def _hold(value: Any) -> tuple[Any, int]:
    owner = _Owner(value)
    return owner, _address(owner)  # type: ignore[call-arg]


class _PointerType(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Pinned({target})")


@functools.cache
def _pointer_to(owner: Any) -> _PointerType:
    return _PointerType(owner.field_dict["value"])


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
        return dict(zip(kind.target.fields, kind.target.types, strict=True)).get(name)


@lower_getattr_generic(_PointerType)
def _read_field(context: Any, builder: Any, kind: _PointerType, pointer: Any, name: str) -> Any:
    position = kind.target.fields.index(name)
    index = context.get_value_type(types.int32)
    field = builder.load(builder.gep(pointer, [index(0), index(position)], inbounds=True))
    # The tuple never changes, so a loop need not read it again.
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return imputils.impl_ret_borrowed(context, builder, kind.target.types[position], field)
