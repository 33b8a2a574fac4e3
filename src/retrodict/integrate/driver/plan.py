"""The plan of a solve: everything about it but its numbers."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...graph.graph import Floats, Indices
from ..methods.method import Method
from ..model.system import System
from ..native import codes
from .options import Options
from .tolerances.fields import fields_of
from .tolerances.invariants import zero_invariants


@dataclass(frozen=True, eq=False)
class SolvePlan:
    """A solve is a function from one flat array to another, and this says which.

    Its inputs are the times (the start, the samples in order, the end), the state, the parameters
    with the memory, and the derivatives of the active parameters. Its outputs are the samples and
    the final state, the final time, a table of events and a summary. All but the parameters are
    dual numbers of so many `lanes`.
    """

    system: System
    options: Options
    samples: int  # With the end.
    event_rows: int = 0
    failures: tuple[str, ...] = ()  # What the model raises on some paths.
    lanes: int = 1
    directions: int = 0  # The lanes after the first that are in use.
    active: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    moving_start: bool = False  # Whether the start has derivatives,
    moving_samples: bool = False  # and whether any sample's time or the end has.

    @property
    def methods(self) -> tuple[Method, ...]:
        """The one that the solve starts with, and then any that it may switch to."""
        return self.options.methods(self.system.rough)

    def at_start(self, t: float, numbers: Floats) -> "SolvePlan":
        """With what relative control must know of the model here: at the states, and then p."""
        if not self.options.unit_free or self.options.dt:
            return self
        fields = fields_of(self.system, t, numbers)
        invariants = zero_invariants(self.system, numbers[: self.system.n])
        if fields is None and invariants is None:
            return self
        return replace(self, options=replace(self.options, fields=fields, invariants=invariants))

    @cached_property
    def outputs(self) -> int:
        observed = self.system.observed
        rows = self.samples * observed + 1 + self.event_rows * (2 + 2 * observed) + codes.SUMMARY
        return rows * self.lanes
