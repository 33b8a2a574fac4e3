"""Warm loss and gradient of 15 balls in a box: 165 guards, and 33 events at the first guess."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from retrodict.demos import balls

from ..hybrid import Equations, HybridProblem, hybrid_table
from ..report import Table

N = 15
PAIRS = np.triu_indices(N, 1)

# The loss and its gradient under the laws of Matei, Zhenirovskyy and Wong (arXiv 2605.05395), from
# the closed-form flights and complex steps.
EXACT = [5.9520543994340935e-3, 2.9698067412312897e-2, -6.507679487366055e-4, 3.7980822209936482e-3]

# The peers' state is every x, every y, then the velocities in that order. Their guards are the
# lower walls, the upper walls, then the pairs. Row k of these masks the velocities that k reverses.
BY_WALL = np.vstack([np.eye(2 * N), np.eye(2 * N), np.zeros((len(PAIRS[0]), 2 * N))])
BY_BALL = np.vstack(
    [np.zeros((4 * N, 2 * N)), np.tile(np.eye(N)[PAIRS[0]] + np.eye(N)[PAIRS[1]], 2)]
)
DOWN = np.repeat([0.0, -1.0], N)


def gaps(position: Any) -> list:
    i, j = PAIRS
    squared = (position[i] - position[j]) ** 2 + (position[N + i] - position[N + j]) ** 2
    return [position, balls.SIDE - position, squared - balls.CONTACT]


def in_jax(p: Any) -> Equations:
    import jax.numpy as jnp

    g, e_w, e_b = p

    def reset(index: Any, y: Any) -> Any:
        factor = (
            1 - (1 + e_w) * jnp.asarray(BY_WALL)[index] - (1 + e_b) * jnp.asarray(BY_BALL)[index]
        )
        return y.at[2 * N :].multiply(factor)

    return Equations(
        lambda t, y: jnp.append(y[2 * N :], g * DOWN),
        lambda y: jnp.concatenate(gaps(y[: 2 * N])),
        reset,
    )


def in_casadi(p: Any) -> Equations:
    import casadi

    g, e_w, e_b = casadi.vertsplit(p)

    def reset(index: Any, y: Any) -> Any:
        which = index == casadi.DM(range(len(BY_WALL)))
        by_wall, by_ball = (casadi.sparsify(mask.T) @ which for mask in (BY_WALL, BY_BALL))
        factor = 1 - (1 + e_w) * by_wall - (1 + e_b) * by_ball
        return casadi.vertcat(y[: 2 * N], factor * y[2 * N :])

    return Equations(
        lambda t, y: casadi.vertcat(y[2 * N :], g * DOWN),
        lambda y: casadi.vertcat(*gaps(y[: 2 * N])),
        reset,
    )


def problem() -> HybridProblem:
    times, simulate = balls.sample_times(N), partial(balls.simulate, N)
    return HybridProblem(
        y0=balls.start(N).reshape(N, 4).T.ravel(),
        p=np.array([*balls.GUESS.values()]),
        times=times,
        measured=np.arange(2 * N).reshape(2, N).T.ravel(),
        data=simulate(times, [*balls.TRUE.values()]),
        exact=np.array(EXACT),
        simulate=simulate,
        in_jax=in_jax,
        in_casadi=in_casadi,
        # Heun is the cheapest method that is exact for parabolas. Reverse mode is slower here.
        diffrax_methods=(("Heun", "forward"),),
        events=33,
        fixed_steps=(0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002),
    )


def run() -> Iterator[Table]:
    note = "diffrax can step over a collision, so its step is tuned against the known answer."
    yield hybrid_table("15 balls", problem(), 10, note)
