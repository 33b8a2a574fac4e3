"""Hybrid test problems, written as a user would write them.

The Cauer ladder and the balls' laws are from Matei, Zhenirovskyy and Wong (arXiv 2605.05395).
Data are the outputs at the true parameters, and the loss is the mean squared error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np

import retrodict as rd


@dataclass
class Problem:
    solve: Callable  # (p, **options) to a solver's result, at the sample times.
    outputs: Callable  # That result to what is measured.
    true: np.ndarray
    guess: np.ndarray

    @cached_property
    def data(self):
        return self.outputs(self.solve(self.true, rtol=1e-12, atol=1e-14))

    def loss(self, **options):
        """The loss as a function of p. The options go to the solver."""
        data = self.data
        return lambda p: np.mean((self.outputs(self.solve(p, **options)) - data) ** 2)


def grid(end, count):
    return np.arange(1, count + 1) * end / count


def cauer(p, **options):
    C1, C2, C3, C4, C5, L1, L2 = p

    def f(t, x, z):
        v1, v3, v5, _, _ = x
        return [*z, (v1 - v3) / L1, (v3 - v5) / L2]

    def g(t, x, z):
        (v1, _, v5, i1, i2), (z1, z3, z5) = x, z
        u = (1 + np.tanh(50 * (t - 1))) / 2
        return [
            C1 * z1 + C2 * (z1 - z3) + i1 - (u - v1),
            C3 * z3 - C2 * (z1 - z3) + C4 * (z3 - z5) - i1 + i2,
            C5 * z5 - C4 * (z3 - z5) - i2 + v5,
        ]

    def discharge(t, x, z):
        x[1] = 0
        return x

    event = rd.Event(lambda t, x, z: x[1] - 0.5, discharge, direction=1)
    times = 0.04 * np.arange(501)
    return rd.solve_dae(
        f, g, (0, 20), np.zeros(5), np.zeros(3), t_eval=times, events=event, **options
    )


def _start_of_balls(count):
    columns = int(np.ceil(np.sqrt(count)))
    rows = -(-count // columns)
    r, c = np.divmod(np.arange(count), columns)
    k = np.arange(1, count + 1)
    x = 10 * (c + 0.5) / columns + 0.05 * np.sin(k)
    y = 5 + 5 * (r + 0.5) / rows + 0.2 * np.cos(k)
    return np.column_stack([x, y, 1.5 * (2 * c / (columns - 1) - 1), 0.5 * np.sin(2 * k)]).ravel()


def balls(count, end, p, solver=None, **options):
    """Each ball has the states (x, y, vx, vy). `solver` stands in for `rd.solve_ivp`."""
    g, e_w, e_b = p

    def fly(t, y):
        rate = np.zeros_like(y)
        rate[0::4], rate[1::4], rate[3::4] = y[2::4], y[3::4], -g
        return rate

    def wall(i, place, side):
        def bounce(t, y):
            y[i], y[i + 2] = place, -e_w * y[i + 2]
            return y

        return rd.Event(lambda t, y: side * (y[i] - place), bounce, direction=-1)

    def pair(i, j):
        def gap(t, y):
            return (y[i] - y[j]) ** 2 + (y[i + 1] - y[j + 1]) ** 2 - 0.05

        def collide(t, y):
            y[[i + 2, i + 3, j + 2, j + 3]] *= -e_b
            return y

        return rd.Event(gap, collide, direction=-1)

    firsts = range(0, 4 * count, 4)
    walls = [
        wall(i + axis, *side) for i in firsts for axis in (1, 0) for side in [(0, 1), (10, -1)]
    ]
    events = walls + [pair(i, j) for i, j in combinations(firsts, 2)]
    return (solver or rd.solve_ivp)(
        fly, (0, end), _start_of_balls(count), t_eval=grid(end, 500), events=events, **options
    )


def ball(p, solver=None, **options):
    g, e, h0 = p
    bounce = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], -e * y[1]], direction=-1)
    return (solver or rd.solve_ivp)(
        lambda t, y: [y[1], -g], (0, 2.4), [h0, 0], t_eval=grid(2.4, 48), events=bounce, **options
    )


def thermostat(p, solver=None, **options):
    k, q, low, high = p

    def heat(t, y):
        return [-k * (y[0] - 10) + q * y[1], 0]

    def switch(limit, direction, mode):
        return rd.Event(
            lambda t, y: y[0] - limit,
            lambda t, y: [y[0], mode],
            direction,
            when=lambda t, y: y[1] != mode,
        )

    events = [switch(high, 1, 0), switch(low, -1, 1)]
    return (solver or rd.solve_ivp)(
        heat, (0, 10), [15, 1], t_eval=grid(10, 100), events=events, **options
    )


def robertson(p, **options):
    k1, k2, k3 = p

    def f(t, x, z):
        (y1, y2), (y3,) = x, z
        return [-k1 * y1 + k3 * y2 * y3, k1 * y1 - k3 * y2 * y3 - k2 * y2**2]

    def g(t, x, z):
        return [x[0] + x[1] + z[0] - 1]

    times = 0.4 * 10.0 ** np.arange(-3, 6)
    return rd.solve_dae(f, g, (0, times[-1]), [1, 0], [0], t_eval=times, **options)


def rectifier(p, **options):
    """A diode charges a capacitor. z is the diode's voltage and current."""
    C, R, Rs, limit, kappa = p

    def f(t, x, z):
        return (z[1] - x / R) / C

    def g(t, x, z):
        w, i = z
        return [i - 1e-6 * (np.exp(w / 0.05) - 1), 5 * np.sin(2 * np.pi * t) - x[0] - w - Rs * i]

    trip = rd.Event(lambda t, x, z: z[1] - limit, lambda t, x, z: x + kappa * z[0], direction=1)
    return rd.solve_dae(f, g, (0, 2), [0], [0, 0], t_eval=grid(2, 100), events=trip, **options)


def _problem(solve, outputs, true, guess):
    return Problem(solve, outputs, np.array(true, float), np.array(guess, float))


def _in_a_box(count, end):
    positions = np.flatnonzero(np.arange(4 * count) % 4 < 2)
    return _problem(
        partial(balls, count, end),
        lambda sol: sol.y[positions],
        [9.81, 0.5, 0.6],
        [10.2, 0.47, 0.56],
    )


PROBLEMS = {
    "cauer": _problem(
        cauer,
        lambda sol: sol.x,
        [
            1.072,
            1 / (1.704992**2 * 1.304),
            1.682,
            1 / (1.179945**2 * 0.8586),
            0.7262,
            1.304,
            0.8586,
        ],
        [1.10177, 0.251931, 1.53446, 0.759437, 0.773155, 1.416215, 0.877108],
    ),
    "balls_3": _in_a_box(3, 1.8),
    "balls_7": _in_a_box(7, 1.8),
    "balls_15": _in_a_box(15, 1.4),
    "ball": _problem(ball, lambda sol: sol.y[0], [9.81, 0.8, 1], [9.5, 0.78, 1.05]),
    "thermostat": _problem(
        thermostat, lambda sol: sol.y[0], [0.5, 8, 18, 22], [0.49, 7.9, 18.1, 21.9]
    ),
    "robertson": _problem(
        robertson, lambda sol: sol.y.T * [1, 1e4, 1], [0.04, 3e7, 1e4], [0.05, 2e7, 1.5e4]
    ),
    "rectifier": _problem(
        rectifier, lambda sol: sol.y[[0, 2]], [0.2, 2, 1, 1.5, 0.8], [0.21, 1.9, 1.05, 1.45, 0.75]
    ),
}
