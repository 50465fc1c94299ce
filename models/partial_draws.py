"""`pm.sample_posterior_predictive` silently redraws from the prior whatever its draws lack.

A fit's idata is aligned and pooled, so it lacks some of the model's variables. A likelihood that
registers here raises an error instead of joining a posterior's draws to the prior's.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.rewriting.basic import register_useless


def refuse_partial_draws(
    rv_type: type[Op], groups: Callable[[Any], Iterable[Sequence[Any]]]
) -> None:
    """Refuse to draw a node if one of its `groups` of tensors is partly given and partly drawn."""

    @node_rewriter([rv_type])
    def rewrite(_: Any, node: Any) -> Any:
        if not any({True, False} <= set(map(_is_given, group)) for group in groups(node)):
            return None
        return Apply(_Refusal(), node.inputs[:1], [each.type() for each in node.outputs]).outputs

    register_useless(rewrite, name=f"refuse_partial_{rv_type.__module__}.{rv_type.__name__}")


class _Refusal(Op):
    """It stands in for the variable, because PyTensor would only log an error in a rewrite."""

    def perform(self, *_: Any) -> None:  # type: ignore[override]
        raise ValueError(
            "These draws lack some of the model's variables, so rows would come from the prior. "
            "A fit's idata is aligned and pooled: use fit.simulate or fit.to_arviz()."
        )

    def __str__(self) -> str:
        return "thali_refusal"


def _is_given(parameter: Any) -> bool | None:
    """True if a function takes a parameter as its input, False if it draws it, and else None."""
    sources = list(ancestors([parameter]))
    if any(each.owner and isinstance(each.owner.op, RNGConsumerOp) for each in sources):
        return False
    roots = [each for each in sources if each.owner is None]
    return any(not isinstance(each, Constant | SharedVariable) for each in roots) or None
