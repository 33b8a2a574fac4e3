"""A model that reads an earlier solution: chained models, and delays by the method of steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import retrodict as rd

both_modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def by_steps(rate, history, tau, end):
    """y(end) of y′ = rate(y, y(t − τ)), with a constant history."""
    start, y, past = 0.0, [history], lambda t: np.array([history])
    while start < end:
        stop = min(start + tau, end)
        sol = rd.solve_ivp(
            lambda t, y, past: rate(y, past(t - tau)),
            (start, stop),
            y,
            args=(past,),
            dense_output=True,
        )
        start, y, past = stop, sol.y[:, -1], sol.sol
    return y[0]


@both_modes
def test_a_linear_delay(mode):
    def last(p):
        return by_steps(lambda y, d: -p[0] * d, 1.0, p[1], 2.5)

    value, slopes = rd.value_and_grad(last, mode=mode)(np.ones(2))
    assert_allclose([value, *slopes], [-19 / 48, -5 / 16, -5 / 4], 1e-8)


@both_modes
def test_mackey_glass(mode):
    # The reference has the intervals as one system, DOP853 at 1e-13 and complex steps.
    def last(p):
        return by_steps(lambda y, d: p[0] * d / (1 + d**10) - p[1] * y, 1.2, p[2], 100.0)

    value, slopes = rd.value_and_grad(last, mode=mode)(np.array([0.2, 0.1, 17]))
    assert_allclose(value, 1.013724017, 1e-6)
    assert_allclose(slopes, [-29.11298323, 51.47712121, 0.2968992975], 1e-5)


@both_modes
def test_the_time_of_a_dose_reaches_a_model_downstream(mode):
    def area(p):
        dose = rd.Event.at([p[1]], lambda t, y: y + 1)
        first = rd.solve_ivp(lambda t, y: -p[0] * y, (0, 3), [0], events=dose, dense_output=True)
        return rd.solve_ivp(lambda t, y: first.sol(t), (0, 3), [0]).y[0, -1]

    replayed = rd.jit(rd.grad(area, mode=mode))
    for p in np.array([[0.7, 1.0], [0.71, 1.1], [2.0, 0.2]]):
        assert_allclose(
            replayed(p), rd.grad(lambda p: -np.expm1(p[0] * (p[1] - 3)) / p[0])(p), 1e-6
        )


def test_an_algebraic_variable_drives_a_model_only_if_the_steps_resolve_it():
    def area(w):
        g = lambda t, x, z: z - x * np.cos(w * t)  # noqa: E731
        first = rd.solve_dae(lambda t, x, z: [0], g, (0, 1), [1], [0], dense_output=True)
        return rd.solve_ivp(lambda t, y: first.sol(t)[1:], (0, 1), [0]).y[0, -1]

    assert_allclose(rd.grad(area)(0.5), 2 * np.cos(0.5) - 4 * np.sin(0.5), 1e-6)
    try:
        assert_allclose(area(300.0), np.sin(300) / 300, 1e-5)
    except rd.DataError as error:
        assert "max_step" in str(error)  # noqa: PT017
