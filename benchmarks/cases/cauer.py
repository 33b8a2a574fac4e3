"""Warm loss and gradient of the Cauer filter, a DAE with ten resets, at its first guess.

Retrodict gets the DAE of the `cauer` demo. The peers get the easier ODE that is left when its
linear algebraic equations are solved by hand.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from retrodict.demos import cauer

from ..hybrid import Equations, HybridProblem, hybrid_table
from ..report import Table

# The loss and its gradient for the set-up of Matei, Zhenirovskyy and Wong (arXiv 2605.05395),
# computed without Retrodict and good to 1e-8.
EXACT = [
    7.588860539363998e-3,
    7.376650907966266e-4,
    1.6010721792200273e-3,
    3.2720091794983604e-3,
    -3.506077123186968e-4,
    2.2390685729889166e-4,
    1.0668575674212446e-3,
    -5.703080218165285e-4,
]


def capacitances(C1: Any, C2: Any, C3: Any, C4: Any, C5: Any) -> list[list]:
    return [[C1 + C2, -C2, 0], [-C2, C2 + C3 + C4, -C4], [0, -C4, C4 + C5]]


def in_jax(p: Any) -> Equations:
    import jax.numpy as jnp

    inverse = jnp.linalg.inv(jnp.array(capacitances(*p[:5])))

    def rates(t: Any, y: Any) -> Any:
        v1, v3, v5, i1, i2 = y
        inflows = jnp.array([(1 + jnp.tanh(50 * (t - 1))) / 2 - v1 - i1, i1 - i2, i2 - v5])
        return jnp.append((inverse * inflows).sum(axis=1), jnp.array([v1 - v3, v3 - v5]) / p[5:])

    return Equations(rates, lambda y: 0.5 - y[1:2], lambda index, y: y.at[1].set(0))


def in_casadi(p: Any) -> Equations:
    import casadi

    matrix = casadi.blockcat(capacitances(*casadi.vertsplit(p[:5])))

    def rates(t: Any, y: Any) -> Any:
        v1, _, v5, i1, i2 = casadi.vertsplit(y)
        inflows = casadi.vertcat((1 + casadi.tanh(50 * (t - 1))) / 2 - v1 - i1, i1 - i2, i2 - v5)
        return casadi.vertcat(
            casadi.ldl_solve(inflows, *casadi.ldl(matrix)), (y[:2] - y[1:3]) / p[5:]
        )

    return Equations(rates, lambda y: 0.5 - y[1], lambda index, y: casadi.vertcat(y[0], 0, y[2:]))


def problem() -> HybridProblem:
    return HybridProblem(
        y0=np.zeros(5),
        p=cauer.GUESS,
        times=cauer.TIMES,
        measured=np.arange(5),
        data=cauer.simulate(cauer.TIMES, cauer.TRUE, rtol=1e-12, atol=1e-14),
        exact=np.array(EXACT),
        simulate=cauer.simulate,
        in_jax=in_jax,
        in_casadi=in_casadi,
        diffrax_methods=(("Tsit5", "forward"), ("Tsit5", "reverse")),  # Dopri8 is slower.
        events=10,
    )


def run() -> Iterator[Table]:
    note = "Retrodict gets the DAE, and the peers the ODE left by eliminating its algebraic part."
    yield hybrid_table("Cauer filter", problem(), 15, note)
