"""Backward differences in time: implicit Euler, and BDF2 with a limiter for impacts.

Each step takes the acceleration at its end from the displacements there and before. With the mean
velocity m over each step, of length τ, and the divided difference D of m,

    order 1:  v = m,          a = D
    order 2:  v = m + τ D/2,  a = D + θ (v′ − D),

where v′ is the same backward difference of v as v is of the displacement. With θ = 1 that is BDF2
with variable steps. It has no history at first, so its first frame is cut into three steps.

BDF2 extrapolates the last accelerations. If those were an impact that is over within a step, a body
rebounds with anything up to 1.25 times its speed. So, as a flux limiter does at a shock, θ falls
smoothly to 0 for the three steps after one, and they are implicit Euler's, which gain no energy.
Either way, a constant acceleration is followed exactly.

Times are in units of a frame. Sequences of displacements start with `REACH` rows of uniform motion,
the last of which is the start.
"""

from typing import NamedTuple

import numpy as np

from ...graph.graph import Floats

REACH = 5  # The earlier displacements that a step reads.
_FIRST_FRAME = {1: (1.0,), 2: (0.25, 0.25, 0.5)}
_STEADY = 8  # From this step on, all have the same weights.
_SMOOTH, _ROUGH = 0.3, 0.6  # The roughness below which θ is 1, and above which it is 0.
_RESOLVED = 0.3  # A jump in velocity that is small beside this share of the speed is no impact.


class Weights(NamedTuple):
    """On the `REACH` displacements before a step, and then on its own."""

    low: Floats  # They give D.
    correction: Floats  # They give v′ − D.
    guess: Floats  # Without its own. They give the displacement that keeps the last D.


class Multistep:
    """The steps of a run, numbered from 0.

    Attributes:
        times: At the end of each step.
        ends: The step that ends each frame.
        weights: Those of the first steps. All later ones have the last.
    """

    def __init__(self, frames: int, order: int) -> None:
        first, self.order = _FIRST_FRAME[order], order
        self._lengths = np.concatenate([np.ones(REACH - 1), first, np.ones(frames - 1)])
        self._spans = (self._lengths[1:] + self._lengths[:-1]) / 2  # Between the times of each m.
        self._spans[REACH - 2] = first[0] / order  # For order 2, the first m is the velocity at 0.
        self.times = self._lengths[REACH - 1 :].cumsum()
        self.steps, self.ends = len(self.times), np.arange(frames) + len(first) - 1
        self.weights = [self._derived(step) for step in range(min(self.steps, _STEADY + 1))]

    @property
    def rates(self) -> Floats:
        """For each step: τ, the τ before, and the `lead` in v = m + lead (m − the m before).

        Damping and friction read these. They have no lead in the first step.
        """
        lengths = self._lengths[REACH - 1 :]
        lead = (self.order - 1) * lengths / (2 * self._spans[REACH - 2 :])
        return np.column_stack([lengths, self._lengths[REACH - 2 : -1], np.append(0, lead[1:])])

    def frame(self, step: int) -> int:
        """The one that a step belongs to, numbered from 1."""
        return int(np.ceil(self.times[step]))

    def _differences(self, u: Floats, first: int) -> tuple[Floats, Floats, Floats]:
        """m, D and τ of a sequence, from its third row on. It begins with the row `first`."""
        shape, count = (-1, *[1] * (u.ndim - 1)), len(u)
        lengths = self._lengths[first : first + count - 1].reshape(shape)
        m = np.diff(u, axis=0) / lengths
        D = np.diff(m, axis=0) / self._spans[first : first + count - 2].reshape(shape)
        return m[1:], D, lengths[1:]

    def _derived(self, step: int) -> Weights:
        m, D, lengths = self._differences(np.eye(REACH + 1), step)
        slopes = np.diff(m + lengths / 2 * D, axis=0) / lengths[1:]
        high = slopes[-1] + (step > 0) * lengths[-1] / lengths[-2:].sum() * (
            slopes[-1] - slopes[-2]
        )
        correction = (self.order - 1) * (high - D[-1])
        return Weights(D[-1], correction, (D[-2] - D[-1])[:-1] / D[-1, -1])

    def limiter(self, centres: Floats, first: int = 0) -> Floats:
        """θ after each row of a sequence, from its `REACH`th on. It begins with the row `first`.

        A body's roughness compares the last two changes of its acceleration with the acceleration
        itself, and with its speed in their direction. θ is the product of all bodies' own.

        Args:
            centres: Of mass, shaped (rows, bodies, axes), in units of a negligible length.
        """
        m, D, lengths = self._differences(centres, first)
        recent = np.stack([D[:-2], D[1:-1], D[2:]]) * lengths[2:]
        jumps = np.diff(recent, axis=0)
        size = np.sum(jumps**2, axis=(0, -1))
        speed = np.sum(np.sum(jumps * m[2:], axis=-1) ** 2, axis=0) / (size + 1)
        roughness = size / (np.sum(recent**2, axis=(0, -1)) + _RESOLVED**2 * speed + 1)  # Squared.
        t = np.clip((_ROUGH**2 - roughness) / (_ROUGH**2 - _SMOOTH**2), 0, 1)
        return np.prod(t**2 * (3 - 2 * t), axis=-1)

    def velocities(self, u: Floats, centres: Floats | None) -> Floats:
        """At the start and at the end of each frame, from the whole sequence of displacements."""
        m, D, lengths = (each[REACH - 3 :] for each in self._differences(u, 0))
        rows = np.append(0, self.ends + 1)
        theta = self.order - 1 if centres is None else self.limiter(centres)[rows, None, None]
        return m[rows] + theta * lengths[rows] / 2 * D[rows]
