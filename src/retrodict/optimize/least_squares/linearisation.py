"""The Gauss–Newton model of a sum of squares: residuals and their Jacobian at one point."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

NOISE = 1e-7  # How far a solver's error may move the predictions, relative to the data.


class Linearisation(NamedTuple):
    """The cost at a point, whose gradient is 2 Jᵀr and whose curvature is about 2 JᵀJ."""

    r: np.ndarray
    J: Any  # An array, or an Arrow.
    cost: float  # ‖r‖², unless σ is fitted too.
    data_norm: float  # The norm of the values that were subtracted to make r. It sets the noise.
    sigma: np.ndarray | None = None  # For each observation, if any is fitted.

    @property
    def noise(self) -> float:
        """A change of the cost that a solver's error could explain."""
        noise = NOISE * self.data_norm
        return noise * (2 * math.sqrt(self.r.dot(self.r)) + noise)


Evaluate = Callable[[np.ndarray], Linearisation | None]
