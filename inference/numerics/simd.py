"""`Lanes`: a value of `WIDTH` doubles that kernels keep in vector registers.

Numba's own vectoriser keeps sums in memory and stops at `exp`. With lanes a kernel says what
stays in registers. They support `+ - * /`, with each other and with numbers, and exist only in
compiled code. LLVM lowers them to whatever vector instructions the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import TARGET, inlined

# Two values of this width fill a quarter to a half of the vector registers.
WIDTH = 32 if "+avx512f" in TARGET else 16

type Lanes = Any
intrinsic: Any = extending.intrinsic  # a call leaves out the first argument
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"Lanes{WIDTH}")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments as vectors, numbers being repeated in every lane."""
    vectors = []
    for kind, value in zip(signature.args, arguments, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
        vectors.append(value)
    return vectors


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, *call: emit(builder, *_operands(context, builder, *call))


def _define_operator(functions: tuple[Any, Any], instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for kinds in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(function, *kinds)(_lowering(emit))


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    room = np.zeros(math.prod(shape) + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + math.prod(shape)].reshape(shape)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = arguments[1]
    if context.enable_boundscheck:
        starts = builder.sub(array.nitems, offset.type(WIDTH - 1))
        cgutils.do_boundscheck(context, builder, offset, starts)
    return builder.bitcast(builder.gep(array.data, [offset]), _DOUBLES.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """`WIDTH` elements of a C-contiguous array of doubles, from a flat offset.

    Like any index, the offset is checked only under NUMBA_BOUNDSCHECK=1.
    """

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=8, typ=_DOUBLES)

    return _LANES(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.none(array, types.intp, _LANES), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""
    return _LANES(number), _lowering(lambda builder, vector: vector)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), _lowering(emit)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _DOUBLES])
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f64"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.DoubleType()(0.0), vector], fastmath=["reassoc"])

    return types.float64(_LANES), _lowering(emit)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])

    return _LANES(_LANES), _lowering(emit)


# Adding this to a small number rounds it to a whole one, and leaves that in the lowest bits.
_ROUNDER = 1.5 * 2.0**52


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2 to the power n, given n + `_ROUNDER`."""

    def emit(builder: Any, vector: Any) -> Any:
        exponent = builder.add(builder.bitcast(vector, _INTEGERS), _INTEGERS([1023] * WIDTH))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([52] * WIDTH)), _DOUBLES)

    return _LANES(_LANES), _lowering(emit)


@intrinsic
def _binary_exponent(_: Any, value: Any) -> Any:
    """The whole part of the base-2 logarithm of a positive number."""

    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * WIDTH))
        return builder.sitofp(builder.sub(biased, _INTEGERS([1023] * WIDTH)), _DOUBLES)

    return _LANES(_LANES), _lowering(emit)


_LOG_2 = math.log(2.0)
_EXP_SERIES = tuple(1.0 / math.factorial(n) for n in range(11, -1, -1))
_ATANH_SERIES = tuple(2.0 / n for n in range(17, 0, -2))


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The greater of each pair of lanes."""
    return if_less(b, a, a, b)


@inlined
def exp(x: Lanes) -> Lanes:
    """eˣ for x ≤ 700, to 1e-13 of itself; zero below -700. With x = n log 2 + r, it is 2ⁿ eʳ."""
    bounded = maximum(x, -700.0)
    rounded = bounded * (1.0 / _LOG_2) + _ROUNDER
    r = bounded - (rounded - _ROUNDER) * _LOG_2
    series = splat(_EXP_SERIES[0])
    for term in range(1, len(_EXP_SERIES)):
        series = series * r + _EXP_SERIES[term]
    return if_less(x, -700.0, 0.0, series * _power_of_two(rounded))


@inlined
def log(x: Lanes) -> Lanes:
    """log x for 1e-300 < x < 1e300. With x = 2ⁿ m, it is n log 2 + 2 atanh((m - 1)/(m + 1))."""
    n = _binary_exponent(x * math.sqrt(2.0))
    m = x * _power_of_two(_ROUNDER - n)
    s = (m - 1.0) / (m + 1.0)
    series = splat(_ATANH_SERIES[0])
    for term in range(1, len(_ATANH_SERIES)):
        series = series * (s * s) + _ATANH_SERIES[term]
    return n * _LOG_2 + series * s
