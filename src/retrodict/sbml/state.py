"""The state of an SBML model, at one time or at several."""

from typing import NamedTuple

import numpy as np

from ..graph.graph import Floats


class SbmlState(NamedTuple):
    """All that a model needs to go on. At several times, `y` and `queue` have a column for each.

    Attributes:
        t: The time, or the times.
        y: The values of the model's `variables`.
        constants: The values of its `constants`.
        queue: The last value of each trigger, and the events that wait for their delay.
    """

    t: Floats | float
    y: Floats
    constants: Floats
    queue: Floats

    def at(self, index: int) -> "SbmlState":
        """The state at one of several times."""
        t = np.ravel(self.t)[index]
        return SbmlState(t, self.y[:, index], self.constants, self.queue[:, index])

    def inputs(self, *more: Floats) -> Floats:
        """The rows that the equations' evaluators take, and `more` after them."""
        samples, count = np.shape(self.t), len(self.constants)
        constants = np.broadcast_to(self.constants, (*samples, count)).T
        rows = np.concatenate([np.reshape(self.t, (1, *samples)), self.y, constants, *more])
        if not samples:
            # A trace leaves out plain zeros, and merges numbers that come from one source. Products
            # are all distinct, so the same kernel serves whatever values the constants have.
            rows[1 + len(self.y) :][:count] *= 1.0
        return rows
