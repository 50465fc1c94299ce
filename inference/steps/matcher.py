"""From a PyMC graph to a Spec: which variables a chain can draw, and which it conditions on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pymc as pm
from pymc.distributions.transforms import _default_transform

from ...models.core import UnsupportedModelError
from ...models.spec import Learned, tensors
from .graph import other_uses, parameters, parents
from .values import evaluate


class Match[S](NamedTuple):
    """A Spec whose given values are expressions, and the variables that its chain draws."""

    spec: S
    variables: dict[str, Any]  # by role


class GraphMatcher:
    """One attempt at reading a model, in which the variables `declined` are left to other steps.

    A pattern is a function that takes one of these and returns a Spec. It must put in the Spec,
    or else take or check, every parameter that it is handed.

    Attributes
    ----------
    variables : dict
        Those taken so far, by role.
    slots : list
        What the priors of a mixture's components were told of the slots in use.
    """

    def __init__(self, model: pm.Model, declined: set[Any]) -> None:
        self.model, self.declined = model, declined
        self.variables: dict[str, Any] = {}
        self.required: set[Any] = set()
        self.known: list[tuple[Any, int]] = []
        self.slots: list[Any] = []

    def parameters(self, rv: Any) -> list[Any]:
        """The parameters of a variable whose density the chain accounts for."""
        found = parameters(rv)
        self.known += [(rv, position) for position in range(len(found))]
        return found

    def take(self, role: str, rv: Any, rv_type: type) -> list[Any] | None:
        """Give `rv` a role and return its parameters, if it is free for one and of that type.

        It must be under its default transform or none, as any other may be a constraint.
        """
        model, taken = self.model, rv in self.variables.values()
        if rv not in model.free_RVs or not isinstance(rv.owner.op, rv_type):
            return None
        usual = type(None), type(_default_transform(rv.owner.op, rv))
        if taken or role in self.variables or rv in self.declined:
            return None
        if type(model.rvs_to_transforms[rv]) not in usual:
            return None
        self.variables[role] = rv
        return self.parameters(rv)

    def require(self, role: str, rv: Any, *rv_types: type) -> list[Any]:
        """`take` a variable without which there can be no chain."""
        for rv_type in rv_types:
            if (found := self.take(role, rv, rv_type)) is not None:
                self.required.add(rv)
                return found
        raise UnsupportedModelError(
            f"the {role} must come straight from a prior of thali's, and "
            f"{rv.name or 'one'!r} does not"
        )

    def learn(self, role: str, value: Any, *priors: type[Learned]) -> Any:
        """The prior of an unbatched `value`, if it can be taken under one; or else the value."""
        single = value.ndim == getattr(value.owner and value.owner.op, "ndim_supp", None)
        for prior in priors if single else ():
            if (found := self.take(role, value, prior.rv_type)) is not None:
                return prior(*found)
        return value

    def observed(self, rv: Any) -> Any:
        return self.model.rvs_to_values[rv]

    def length(self, value: Any) -> int:
        """Of its first axis."""
        return value.type.shape[0] or int(evaluate(value.shape[0]))

    def follow_slots(self, slots: Any) -> None:
        self.slots.append(slots)


def match[S](
    model: pm.Model, pattern: Callable[[GraphMatcher], S], exempt: tuple[str, ...] = ()
) -> Match[S]:
    """Read a model again and again, declining variables until the chain accounts for all uses.

    What is declined becomes a given value, and is left to NUTS. The roles `exempt` are those
    whose other uses the chain evaluates for itself.
    """
    declined: set[Any] = set()
    while True:
        matcher = GraphMatcher(model, declined)
        spec = pattern(matcher)
        conditioned_on, before = parents(model, tensors(spec)), len(declined)
        for role, rv in matcher.variables.items():
            uses = other_uses(model, rv, matcher.known)
            if role in exempt or not (uses or rv in conditioned_on):
                continue
            if rv in matcher.required:
                where = repr(uses[0].name) if uses else "another part of the same model"
                raise UnsupportedModelError(f"{rv.name!r} also feeds {where}")
            declined.add(rv)
        if len(declined) == before:
            return Match(spec, matcher.variables)
