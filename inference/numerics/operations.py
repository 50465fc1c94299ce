"""Operations that each type of state does in its own way, for kernels to apply to a tuple.

    area = operation()

    @area.of(Square)
    @lean
    def _area(square): ...

In a kernel, `area(shapes)` then calls the right function for each pinned state in `shapes`, and
adds up the results. The choice is made when the kernel is compiled, so it costs nothing, and a
type that is not in the tuple is never compiled. A type with no such function adds nothing.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def operation() -> Any:
    functions: dict[type, Any] = {}

    def apply(typing: Any, states: Any, *arguments: Any) -> Any:
        calls = []
        for position, state in enumerate(states):
            if (function := functions.get(state.target.instance_class)) is not None:
                kind = typing.resolve_value_type(function)
                calls.append((position, kind, kind.get_call_type(typing, (state, *arguments), {})))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            total, rest = None, cgutils.unpack_tuple(builder, values[1])
            for position, kind, signature in calls:
                state = builder.extract_value(values[0], position)
                result = context.get_function(kind, signature)(builder, [state, *rest])
                if signature.return_type != types.none:
                    result = context.cast(builder, result, signature.return_type, types.float64)
                    total = result if total is None else builder.fadd(total, result)
            return context.get_constant(types.float64, 0.0) if total is None else total

        return types.float64(states, types.StarArgTuple.from_types(arguments)), emit

    def of(state: type) -> Callable[[Any], Any]:
        return lambda function: functions.setdefault(state, function)

    made: Any = intrinsic(apply)
    made.of = of
    return made
