"""Derivatives of smooth solves, against closed forms and reference values."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import both_modes, close, differences, final

import retrodict as rd
from retrodict.integrate.sensitivity import adjoint


def decay(t, y, k):
    return -k * y


def orbit(t, y):
    d = y[2:4] - y[:2]
    pull = d / np.sum(d**2) ** 1.5
    return np.concatenate([y[4:], pull, -100 * pull])


@both_modes
def test_orbit_with_euler_steps(mode):
    def loss(v):
        t = np.arange(1, 201) / 10
        y = rd.solve_ivp(orbit, (0, 20), [0, 0, 10, 0, 0, 0, *v], "Euler", t, dt=0.001).y
        return np.mean((np.hypot(*(y[2:4] - y[:2])) - 10) ** 2)

    value, gradient = rd.value_and_grad(loss, mode=mode)([1.0, 5.0])
    close(value, 1128.709853315848, 1e-9)
    close(gradient, [312.7625126876313, 998.133736548527], 1e-9)


@both_modes
def test_sensitivity_is_the_product_of_the_steps_jacobians(mode):
    y = y0 = np.array([0, 0, 10, 0, 0, 0, 1, 5.0])
    product = np.eye(8)
    for _ in range(50):
        slopes = np.array([orbit(0, y + 1e-30j * e).imag * 1e30 for e in np.eye(8)]).T
        y, product = y + 0.01 * orbit(0, y), (np.eye(8) + 0.01 * slopes) @ product
    result = rd.jacobian(lambda y0: final(orbit, 0.5, y0, method="Euler", dt=0.01), mode=mode)(y0)
    close(result, product, 1e-11, 1e-15)


@given(arrays(float, (3, 3), elements=st.floats(-1, 1)), st.floats(-2, 2))
def test_linear_systems_forward_and_backward_in_time(a, end):
    change = np.arange(9.0).reshape(3, 3) / 9
    flow, derivative = scipy.linalg.expm_frechet(a * end, change * end)
    for mode in ("forward", "adjoint"):
        da, dy = rd.jacobian(lambda a, y0: final(lambda t, y: a @ y, end, y0), (0, 1), mode)(
            a, np.ones(3)
        )
        close(dy, flow, atol=1e-7)
        close(np.tensordot(da, change), derivative.sum(axis=1), atol=1e-6)


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_derivatives_by_the_times(mode, method):
    def sampled(x):
        sol = rd.solve_ivp(lambda t, y: -t * y, x[:2], [2], method, [x[2], x[1], x[0]])
        return sol.y[0] * sol.t

    def exact(x):
        t = x[[2, 1, 0]]
        return 2 * np.exp((x[0] ** 2 - t**2) / 2) * t

    x = np.array([0.5, 2.0, 1.2])
    close(rd.jacobian(sampled, mode=mode)(x), differences(exact, x), atol=1e-7)


@both_modes
def test_the_end_moves_without_t_eval(mode):
    gradient = rd.grad(
        lambda x: rd.solve_ivp(decay, (0, x[0]), [1], args=x[1:]).y[0, -1], mode=mode
    )
    close(gradient(np.array([2.0, 0.5])), np.array([-0.5, -2]) / math.e)


@both_modes
def test_dense_output_is_differentiable(mode):
    def at(x):
        return rd.solve_ivp(decay, (0, 5), [1], dense_output=True, args=x[:1]).sol(x[1])[0]

    close(rd.grad(at, mode=mode)(np.array([0.5, 2.0])), np.array([-2, -0.5]) / math.e)


@both_modes
def test_a_sample_at_the_initial_time_counts(mode):
    def loss(a, k):
        return rd.solve_ivp(decay, (0, 2), [a], t_eval=[0, 2], args=(k,)).y.sum()

    close(rd.grad(loss, (0, 1), mode)(3.0, 0.5), (1 + 1 / math.e, -6 / math.e))


@both_modes
def test_zero_to_a_power(mode):
    hill = rd.value_and_grad(
        lambda n: final(lambda t, y: [t**n / (1 + t**n)], 1, [0])[0], mode=mode
    )
    close(hill(2.0), (1 - math.pi / 4, -0.065283715), 1e-7)


@both_modes
def test_no_nan_from_the_branch_not_taken(mode):
    def end(c):
        return final(lambda t, y: 1 + np.where(y > 1, -c * (y - 1) ** 1.5, 0), 0.5, [0])[0]

    close(rd.value_and_grad(end, mode=mode)(2.0), (0.5, 0))


@both_modes
@pytest.mark.parametrize("a", [0.0, 1e-14])
def test_an_easy_state_with_a_hard_derivative(mode, a):
    close(rd.grad(lambda a: final(decay, 5, [a], args=(2,))[0], mode=mode)(a), math.exp(-10))

    def forced(p):
        return final(lambda t, y: [p[1] * np.cos(50 * t), -p[0] * y[1]], 1, [0, 1]).sum()

    close(rd.grad(forced, mode=mode)([1.0, a]), [-1 / math.e, math.sin(50) / 50])


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_states_that_start_at_zero_under_a_root(mode, method):
    def filled(p):
        return final(
            lambda t, h: p[0] - p[1] * np.sqrt(h), 2 * math.log(2) - 1, [0], method=method
        )[0]

    # t = −2√h/k − 2a/k² ln(1 − k√h/a), differentiated implicitly at a = k = 1, h = 1/4.
    log = math.log(2)
    close(rd.grad(filled, mode=mode)([1.0, 1.0]), [1 - log, 2 * log - 1.5], 1e-5)

    def dragged(c):
        return final(lambda t, v: [0, 1] - c * np.linalg.norm(v) * v, 1, [0, 0], method=method)[1]

    close(rd.grad(dragged, mode=mode)(1.0), (1 / math.cosh(1) ** 2 - math.tanh(1)) / 2)


@both_modes
def test_an_infinite_derivative_is_refused(mode):
    with pytest.raises(rd.SolveError, match="derivatives become infinite"):
        rd.grad(lambda a: final(lambda t, y: -(np.sqrt(y) ** 2), 1, [a])[0], mode=mode)(0.0)


@both_modes
def test_more_parameters_than_lanes(mode):
    k = np.linspace(0.1, 2, 40)
    close(
        rd.grad(lambda k: final(decay, 1, np.ones(40), args=(k,)).sum(), mode=mode)(k), -np.exp(-k)
    )


@both_modes
def test_a_model_too_large_to_unroll(mode):
    k = np.linspace(0.1, 2, 4000)
    close(
        rd.grad(lambda s: final(decay, 1, np.ones(4000), args=(s * k,)).sum(), mode=mode)(1.0),
        -k @ np.exp(-k),
    )


@both_modes
def test_one_solve_starts_another(mode):
    def twice(k):
        return final(decay, 2, final(decay, 1, [1], args=(k[0],)), args=(k[1],))[0]

    jitted = rd.jit(rd.grad(twice, mode=mode))
    for k in ([0.3, 0.2], [1.0, 0.5]):
        close(jitted(k), np.array([-1, -2]) * math.exp(-k[0] - 2 * k[1]))


def test_a_force_may_be_the_gradient_of_an_energy():
    def end(k):
        force = rd.grad(lambda x: -k * x**2 / 2)
        return final(lambda t, y: [y[1], force(y[0])], 1, [1, 0])[0]

    close(rd.grad(end)(4.0), -math.sin(2) / 4)


def test_second_derivatives():
    def end(x):
        return final(decay, 2, x[:1], args=x[1:])[0]

    for a in (3.0, 0.0):
        x, expected = np.array([a, 0.5]), np.array([[0, -2], [-2, 4 * a]]) / math.e
        close(rd.hessian(end)(x), expected, atol=1e-9)
        close(rd.jacobian(rd.grad(end), mode="adjoint")(x), expected, atol=1e-9)
        close(rd.jacobian(rd.grad(end, mode="adjoint"))(x), expected, atol=1e-9)
    close(rd.grad(rd.grad(rd.grad(lambda k: end([1.0, k]))))(0.5), -8 / math.e)


def test_second_derivatives_across_a_kink():
    def end(c):
        return final(lambda t, y: [1, max(y[0] - c, 0)], 2, [0, 0])[1]

    close(rd.hessian(end)(0.7), 1)


def test_checkpoints_change_nothing(monkeypatch):
    def loss(p):
        def rate(t, y):
            return [
                y[1],
                -p[0] * np.sin(y[0]) - 0.01 * np.sign(y[1]),
                -1e4 * np.exp(-t) * (y[2] - y[0]),
            ]

        kick = rd.Event(lambda t, y: y[0], lambda t, y: y * [1, p[1], 1], 1)
        sol = rd.solve_ivp(rate, (0, 90), [1, 0, 0], t_eval=np.arange(90), events=kick)
        return np.sum(sol.y**2) + sol.t_events[0].sum()

    p = np.array([2.0, 1.03])
    whole = rd.grad(loss, mode="adjoint")(p)
    monkeypatch.setattr(adjoint, "TAPE_BYTES", 1)
    monkeypatch.setattr(adjoint, "CHECKPOINT_BYTES", 1)
    monkeypatch.setattr(adjoint, "_MOST_BYTES", 1)
    assert rd.grad(loss, mode="adjoint")(p).tolist() == whole.tolist()
    close(whole, rd.grad(loss, mode="forward")(p), 1e-5)


def test_a_million_steps_in_bounded_memory():
    k = np.linspace(0.1, 1, 50)

    def loss(k, dt):
        return final(decay, 1, np.ones(50), args=(k,), method="Euler", dt=dt).sum()

    gradient = rd.grad(loss, mode="adjoint")
    gradient(k, 0.1)
    tracemalloc.start()
    result = gradient(k, 1e-6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(result, -((1 - 1e-6 * k) ** (10**6 - 1)), 1e-8)
    assert peak < 40e6  # All the states would take 400 MB.


@both_modes
def test_divisors_that_overflow(mode):
    def gated(t0):
        return final(lambda t, y: [1 / (1 + np.exp(-2000 * (t - t0)))], 2, [0])[0]

    def hill(k):
        return final(lambda t, y: [1 / (1 + (k / y[1]) ** 2), 1], 1, [0, 0])[0]

    close(rd.grad(gated, mode=mode)(1.0), -1)
    close(rd.grad(hill, mode=mode)(1.0), 0.5 - math.pi / 4)


@both_modes
def test_a_huge_state(mode):
    close(
        rd.grad(lambda k: final(decay, 1, [1e200], args=(k,))[0], mode=mode)(1.0), -1e200 / math.e
    )
