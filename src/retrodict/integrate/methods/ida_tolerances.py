"""Absolute tolerances for IDA, which needs them, when the user gives none.

Each is a small part of `rtol` times its variable's own size, so that control is relative. IDA keeps
them until it restarts, which it must once a state has fallen to its tolerance.
"""

from collections.abc import Callable

import numpy as np

from ...graph.graph import Floats

_PART, _ROOM = 1e-3, 100  # Of the relative tolerance, and over the noise.
_LEAST = 1e-140  # IDA squares errors over tolerances.
_NONE = 1e100  # For an algebraic variable that has had no size yet.

OfState = Callable[[float, Floats], Floats]


class IdaTolerances:
    """Those of one solve: `atol` has an entry for each of the n states, and then for each z."""

    def __init__(self, n: int, observed: int, rtol: float) -> None:
        self.n, self.rtol = n, rtol
        self.atol, self._peaks = np.full(observed, np.inf), np.zeros(observed)
        self._recent = np.zeros(n)  # Sizes that a zero crossing does not lower.
        self._floors = np.zeros(n)  # The solver's, at the last restart.
        self._noise = np.zeros(n)  # The most so far: a restart's short steps would hide it.

    def note(self, y: Floats) -> None:
        """The end of a step. It lacks z if that is eliminated."""
        self._peaks[: len(y)] = np.fmax(self._peaks[: len(y)], abs(y))
        self._recent = np.fmax(abs(y[: self.n]), 0.8 * self._recent)

    def are_stale(self, noise: Floats) -> bool:
        """Whether a state has fallen to its tolerance, or its noise has risen above that."""
        self._noise = np.maximum(self._noise, noise)
        atol, relative = self.atol[: self.n], self.rtol * self._recent
        fallen = atol > 2 * (relative + _ROOM * self._noise + self._floors + _LEAST)
        return bool((fallen | (self._noise > atol + relative)).any())

    def renew(self, y: Floats, ahead: Floats, floors: Floats, failed: bool) -> Floats:
        """From the variables now, and as they are about to be. After a failure, from the peaks."""
        n, sizes, self._floors = self.n, np.fmax(abs(y), abs(ahead)), floors.copy()
        self._peaks = np.fmax(self._peaks, sizes)
        self._recent = self._peaks[:n] if failed else sizes[:n]
        self.atol[:n] = _PART * self.rtol * self._recent + _ROOM * self._noise + floors + _LEAST
        self.atol[n:] = np.where(self._peaks[n:], 0.01 * self.rtol * self._peaks[n:], _NONE)
        return self.atol.clip(_LEAST)


def look_ahead(rate: OfState, jacobian: OfState, t: float, x: Floats, h: float) -> Floats:
    """The state after a time h, roughly: by two rounds of the linearly implicit Euler rule."""
    ahead = x
    for _ in range(2):
        matrix = np.eye(len(x)) / h - jacobian(t + h, ahead)
        try:
            ahead = ahead + np.linalg.solve(matrix, rate(t + h, ahead) - (ahead - x) / h)
        except np.linalg.LinAlgError:
            break
    return np.where(np.isfinite(ahead), ahead, x)
