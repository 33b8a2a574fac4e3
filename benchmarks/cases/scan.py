"""Loops of 2,000 steps, of arithmetic or of solves: warm gradients, and a plain loop's value."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import retrodict as rd

from ..race import Contender, race
from ..report import Table

STEPS, DT = 2000, 0.005
P = np.array([9.81, 0.1])
TIMES = np.linspace(0, 100, STEPS + 1)
SPANS = np.column_stack([TIMES[:-1], TIMES[1:]])
TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def python_scan(step, carry, xs):
    for x in xs:
        carry, _ = step(carry, x)
    return carry, None


def pendulum(p, scan=rd.scan, sin=np.sin):
    def step(state, _):
        angle, speed = state
        speed = speed - DT * (p[0] * sin(angle) + p[1] * speed)
        return (angle + DT * speed, speed), None

    (angle, speed), _ = scan(step, (1.0, 0.0), None, STEPS)
    return angle**2 + speed**2


def python_pendulum(p):
    (stiffness, damping), angle, speed = p, 1.0, 0.0
    for _ in range(STEPS):
        speed = speed - DT * (stiffness * np.sin(angle) + damping * speed)
        angle = angle + DT * speed
    return angle**2 + speed**2


def rates(y, t, torque, p):
    return [y[1], torque - p[0] * np.sin(y[0]) - p[1] * y[1]]


def driven(p, scan=rd.scan, odeint=rd.odeint):
    """A pendulum whose torque is set at each sample, and held until the next."""

    def step(y, span):
        torque = np.cos(span[0]) - 0.5 * y[1]
        return odeint(rates, y, span, args=(torque, p), **TOLERANCES)[-1], None

    return np.sum(scan(step, np.array([1.0, 0.0]), SPANS)[0] ** 2)


def scipy_driven(p):
    from scipy.integrate import odeint

    return driven(p, python_scan, odeint)


def ours(loss, transform, mode="auto"):
    return [[(f"gradient, {mode}", partial(transform(rd.value_and_grad(loss, mode=mode)), P))]]


def unchanged(f):
    return f


def value_only(loss):
    return [[("the value alone", lambda: (loss(P), None))]]


def with_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    loss = partial(pendulum, scan=jax.lax.scan, sin=jax.numpy.sin)
    both, p = jax.jit(jax.value_and_grad(loss)), jax.numpy.asarray(P)
    return [[("gradient, jit", lambda: jax.block_until_ready(both(p)))]]


def error(reference, result):
    pairs = [(x, y) for x, y in zip(result, reference, strict=True) if x is not None]
    return max(float(np.max(np.abs(np.asarray(x) / y - 1))) for x, y in pairs)


def table(title, loss, plain, name, peers):
    """The reference is the plain loop's value, and its central differences."""
    slopes = [(plain(P + h) - plain(P - h)) / (2 * h.sum()) for h in np.diag(1e-4 * P)]
    contenders = [
        Contender("Retrodict", partial(ours, loss, unchanged)),
        Contender("Retrodict, jit", partial(ours, loss, rd.jit)),
        Contender("Retrodict, jit", partial(ours, loss, rd.jit, "adjoint")),
        Contender(name, partial(value_only, plain), target=1),
        *peers,
    ]
    rows = race(contenders, partial(error, (plain(P), np.array(slopes))), 1e-3, rounds=10)
    return Table(title, "The error is against differences of the plain loop.", rows)


def run() -> Iterator[Table]:
    jax = Contender("jax.lax.scan", with_jax)
    yield table("2,000 pendulum steps", pendulum, python_pendulum, "Python", [jax])
    yield table("2,000 steps that each call odeint", driven, scipy_driven, "SciPy", [])
    contenders = [
        Contender("Retrodict", partial(value_only, partial(driven, scan=python_scan))),
        Contender("SciPy", partial(value_only, scipy_driven), target=0.5),
    ]
    rows = race(contenders, partial(error, (scipy_driven(P), None)), 1e-3, rounds=10)
    yield Table("The same as a Python loop", "The error is against SciPy.", rows)
