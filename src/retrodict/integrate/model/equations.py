"""A traced model's equations and events, which are equal for models that compute the same."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from ...graph.function import Function
from ...graph.graph import Indices
from .switches import GuardFacts


@dataclass(frozen=True, eq=False)
class ModelFunction:
    """A traced function of (t, y), and which of the system's parameters it reads.

    The guard and the reset of a timed event also take how many of its times have passed.
    """

    function: Function
    columns: Indices

    @property
    def key(self) -> Hashable:
        return self.function.key, self.columns.tobytes()


@dataclass(frozen=True, eq=False)
class EventFunctions:
    facts: GuardFacts
    guard: ModelFunction
    reset: ModelFunction | None = None
    when: ModelFunction | None = None

    @property
    def key(self) -> Hashable:
        return self.facts, *[part and part.key for part in (self.guard, self.reset, self.when)]


@dataclass(frozen=True, eq=False)
class Equations:
    """x′ = rate(t, y) and 0 = constraint(t, y), where y is x followed by any algebraic z."""

    parameters: int
    rate: ModelFunction
    constraint: ModelFunction | None = None
    events: tuple[EventFunctions, ...] = ()
    fractional: bool = False  # Whether an exponent was between 0 and 1 when they were traced.
    # With variational equations, how many of the first rates and constraints are the model's own.
    own: tuple[int, int] | None = None

    @cached_property
    def key(self) -> Hashable:
        parts = [part and part.key for part in (self.rate, self.constraint, *self.events)]
        return self.fractional, self.own, *parts

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equations) and self.key == other.key
