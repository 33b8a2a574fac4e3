"""`solve_ivp` and `odeint` as SciPy's users call them, and what bad input gets."""

import math
import pickle
import random

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
from support import close, final

import retrodict as rd


def pendulum(t, y, damping):
    return [y[1], -damping * y[1] - math.sin(y[0])]


def decay(t, y):
    return -0.5 * y


def test_result_is_like_scipys():
    problem, t = (pendulum, (0, 10), [2, 0]), np.linspace(0, 10, 7)
    ours = rd.solve_ivp(*problem, t_eval=t, args=(0.1,), jac=None)
    theirs = scipy.integrate.solve_ivp(*problem, t_eval=t, args=(0.1,), rtol=1e-12, atol=1e-12)
    assert set(theirs) <= set(ours)
    close(ours.y, theirs.y, atol=1e-7)
    for field in ("message", "status", "success", "sol", "t_events", "y_events", "njev", "nlu"):
        assert ours[field] == getattr(ours, field) == theirs[field]
    assert "success: True" in repr(ours)


def test_without_t_eval_the_steps_are_the_times():
    sol = rd.solve_ivp(decay, (1, -2), [4], max_step=0.25, first_step=0.125)
    assert (sol.t[0], sol.t[1], sol.t[-1]) == (1, 0.875, -2)
    assert -0.25 - 1e-15 <= np.diff(sol.t).min() <= np.diff(sol.t).max() < 0
    close(sol.y[0], 4 * np.exp(0.5 - 0.5 * sol.t))


def test_fixed_steps_end_at_the_end():
    close(rd.solve_ivp(decay, (0, 1), [1], "RK4", dt=0.3).t, [0, 0.3, 0.6, 0.9, 1])
    assert len(rd.solve_ivp(decay, (0, 0.3), [1], "Euler", dt=0.1).t) == 4


def test_times_may_be_unsorted_repeated_or_none():
    sol = rd.solve_ivp(decay, (0, 3), [4], t_eval=(3, 0, 1, 0, 1))
    assert sol.t.tolist() == [3, 0, 1, 0, 1]
    close(sol.y[0], [0.892521, 4, 2.426123, 4, 2.426123])
    assert rd.solve_ivp(decay, (0, 3), [4], t_eval=[]).y.shape == (1, 0)
    assert rd.solve_ivp(decay, (2, 2), [4], t_eval=[2, 2]).y.tolist() == [[4, 4]]


@pytest.mark.parametrize("method", ["auto", "RK23", "Radau"])
@pytest.mark.parametrize("end", [5, -5])
def test_dense_output(method, end):
    sol = rd.solve_ivp(lambda t, y: [y[1], -y[0]], (0, end), [0, 1], method, dense_output=True)
    t = np.linspace(0, end, 101)
    close(sol.sol(t), [np.sin(t), np.cos(t)], atol=1e-6)
    close(sol.sol(sol.t), sol.y, atol=1e-13)
    assert sol.sol(end / 2).shape == (2,)
    with pytest.raises(rd.DataError, match="covers t from"):
        sol.sol(6 * end)


def test_a_solution_drives_another_model():
    source = rd.solve_ivp(decay, (0, 4), [1], dense_output=True).sol
    result = rd.grad(lambda k: final(lambda t, y: k * source(t), 4, [0])[0])(3.0)
    close(result, 2 - 2 * math.exp(-2))


def test_vectorized():
    close(
        final(lambda t, y: np.vstack([y[1, :], -y[0, :]]), 1, [0, 1], vectorized=True),
        [math.sin(1), math.cos(1)],
    )


@pytest.mark.parametrize("tfirst", [False, True])
def test_odeint(tfirst):
    f = pendulum if tfirst else lambda y, t, damping: pendulum(t, y, damping)
    t = np.linspace(1, -4, 9)
    y, info = rd.odeint(f, [2, 0], t, (0.1,), None, full_output=True, mxstep=5, tfirst=tfirst)
    close(
        y,
        scipy.integrate.odeint(f, [2, 0], t, (0.1,), rtol=1e-12, atol=1e-12, tfirst=tfirst),
        atol=1e-6,
    )
    assert info["message"] == "Integration successful."
    close(rd.grad(lambda k: rd.odeint(lambda y, t: -k * y, 1, [1, 3])[-1, 0])(0.5), -2 / math.e)


def test_a_change_to_the_input_stays_local():
    def rate(t, y):
        y[0] *= 2
        return [-0.25 * y[0]]

    close(final(rate, 2, [1]), 1 / math.e)


@pytest.mark.parametrize("untraced", [False, True])
def test_a_measured_input_is_not_read_past_its_end(untraced):
    u = scipy.interpolate.interp1d([0, 2, 5], [0, 4, 4])
    u = rd.opaque(u) if untraced else u
    close(final(lambda t, y: u(t) - y, 5, [0]), 3.913901757)
    close(rd.odeint(lambda y, t: u(t) - y, 0, [0, 5])[1], 3.913901757)


def test_integers():
    def fills(make):
        def rate(t, y):
            dy = make(y)
            dy[0] = -0.3 * y[0]
            return dy

        return final(rate, 1, [2])

    close(fills(np.zeros_like), 1.481636)
    with pytest.raises(rd.TraceError, match="dtype=float"):
        fills(lambda y: np.array([0]))


def test_math_assignment_and_if():
    def rate(t, y):
        dy = np.zeros(1)
        if t >= 0:
            dy[0] = math.exp(-y[0])
        return dy

    close(final(rate, 3, [0]), math.log(4))


def implicit(t, y, k):
    return [-k * scipy.linalg.eigvals([[y[0]]])[0].real]


@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_an_untraceable_model_runs_with_a_warning(method):
    with pytest.warns(RuntimeWarning, match="uncompiled.*test_ivp.py:\\d+"):
        close(final(implicit, 1, [1], args=(2,), method=method), math.exp(-2))


def test_an_untraceable_model_has_no_derivative():
    with pytest.raises(rd.TraceError, match=r"test_ivp.py:\d+.*rd.opaque"):
        rd.grad(lambda k: final(implicit, 1, [1], args=(k,))[0])(2.0)


def test_a_model_that_is_not_a_function_of_its_arguments_is_refused():
    with pytest.raises(rd.TraceError, match="random numbers"):
        rd.grad(lambda k: final(lambda t, y: -k * y**3 + random.random(), 1, [1])[0])(2.0)


def test_a_changed_number_is_neither_stale_nor_compiled_again(monkeypatch):
    k = 1.0

    def rate(t, y):
        return -k * y * np.exp(0.0 * t)

    close(final(rate, 1, [1]), math.exp(-1))
    monkeypatch.setattr("retrodict.kernels.emit.load", None)
    k = 2.5
    close(final(rate, 1, [1]), math.exp(-2.5))


def test_a_blow_up_says_when_and_in_which_state():
    def solve(k):
        return rd.solve_ivp(lambda t, y: k * y**2, (0, 2), [1], t_eval=[1.5, 0.5, 0])

    message = r"t = (0\.9999\d*|1(\.0000\d*)?), in the state y = \[.*e\+\d+\].*blows up"
    with pytest.warns(RuntimeWarning, match=message):
        sol = solve(1.0)
    assert (sol.success, sol.status, sol.t.tolist()) == (False, -1, [0.5, 0])
    close(sol.y[0], [2, 1])
    with pytest.raises(rd.SolveError, match=message):
        rd.grad(lambda k: solve(k).y.sum())(1.0)
    with pytest.warns(RuntimeWarning, match=message):
        close(rd.odeint(lambda y, t: y**2, 1, [0, 0.5, 1.5])[:, 0], [1, 2, np.nan])


def picky(t, y):
    if y[0] > 2:
        raise ValueError("too hot")
    return [1.0]


@pytest.mark.parametrize(
    ("rate", "options", "message"),
    [
        (
            lambda t, y: y * np.nan,
            {},
            r"t = 0, in the state y = \[1\.\].*NaN or infinite for state 0",
        ),
        (lambda t, y: np.sqrt(2 - t) + 0 * y, {}, r"t = 2, .*NaN or infinite just beyond"),
        (lambda t, y: y**2, {"method": "Euler", "dt": 0.01}, "overflows"),
        (
            lambda t, y: -1e6 * y,
            {"method": "RK45", "max_steps": 100},
            'max_steps=100.*method="auto"',
        ),
        (picky, {}, r"t = 1, .*test_ivp.py:\d+.*too hot"),
    ],
)
def test_failures_name_their_cause(rate, options, message):
    with pytest.warns(RuntimeWarning, match=message):
        assert not rd.solve_ivp(rate, (0, 3), [1], **options).success


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fun": lambda t, y: [1, 2, 3]}, r"test_ivp.py:\d+\) returns 3 numbers, where 2"),
        ({"fun": lambda t, y: 1.0}, "returns 1 number, where 2"),
        ({"fun": lambda t, y: None}, "needs a `return`"),
        ({"fun": lambda t, y: 1j * y}, "returns complex"),
        ({"y0": [1j, 0], "mass": np.eye(2)}, "y0 is complex"),
        ({"y0": [np.nan, 0]}, "initial state must be finite"),
        ({"y0": []}, "y0 is empty"),
        ({"y0": [[1, 2]]}, "one dimension"),
        ({"y0": ["a", "b"]}, "y0 must be numbers"),
        ({"t_span": (0, 1, 2)}, r"t_span must be \(start, end\)"),
        ({"t_span": (0, np.inf)}, "t_span must be finite"),
        ({"t_eval": [0.5, 1.5]}, "1.5 is outside t_span"),
        ({"t_eval": [np.nan, 0.5]}, "nan is outside t_span"),
        ({"method": "RK99"}, "Choose from auto"),
        ({"method": "euler"}, "Pass dt"),
        ({"dt": -1}, "dt must be a positive number"),
        ({"dt": 1e-12}, "Pass t_eval"),
        ({"atol": [1, 2, 3]}, "atol must be"),
        ({"rtol": -1}, "rtol must be"),
        ({"args": 3}, r"args=\(3,\)"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(rd.DataError, match=message):
        rd.solve_ivp(**{"fun": decay, "t_span": (0, 1), "y0": [1, 2]} | change)


def test_the_models_own_error_is_passed_on():
    with pytest.raises(IndexError):
        final(lambda t, y: [y[3]], 1, [1])


def test_dense_output_keeps_the_model_and_the_span_of_its_solve():
    rate, span = [0.5], np.array([0.0, 2.0])
    foreign = rd.opaque(lambda y: -rate[0] * y)
    solutions = [
        rd.solve_ivp(f, span, [1], dense_output=True)
        for f in (lambda t, y: foreign(y), lambda t, y: -0.5 * y)
    ]
    rate[0], span[:] = 2.0, (-1, 5)
    for solution in solutions:
        close(solution.sol(1.0), [math.exp(-0.5)])


def test_dense_output_of_a_failed_solve_covers_what_it_reached():
    with pytest.warns(RuntimeWarning, match="failed"):
        solution = rd.solve_ivp(lambda t, y: y * y, (0, 2), [1], dense_output=True)
    close(solution.sol(0.5), [2])
    with pytest.raises(rd.DataError, match="covers"):
        solution.sol(1.5)


@pytest.mark.parametrize("end", [0.0, 2.0, -2.0])
def test_dense_output_can_be_pickled(end):
    solution = rd.solve_ivp(lambda t, y: -y, (0, end), [1], dense_output=True)
    copy = pickle.loads(pickle.dumps(solution))
    close(copy.sol(end / 2), [math.exp(-end / 2)])
    if end:
        close(rd.grad(lambda t: copy.sol(t)[0])(end / 2), -math.exp(-end / 2))


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_an_empty_span_has_a_derivative_at_its_end(mode):
    def ends(end):
        y = rd.solve_ivp(lambda t, y: -0.5 * y, (0, end), [2]).y
        return y[0, 0], y[0, -1]

    close(rd.jacobian(ends, mode=mode)(0.0), (0, -1))


def test_odeint_has_scipys_keys():
    ours, theirs = (
        solver(lambda y, t: -y, [1.0], [0, 1], full_output=True)[1]
        for solver in (rd.odeint, scipy.integrate.odeint)
    )
    assert ours.keys() == theirs.keys()


def test_scipys_own_solvers_are_pointed_to_ours():
    with pytest.raises(rd.TraceError, match=r"rd\.odeint"):
        rd.grad(lambda k: scipy.integrate.odeint(lambda y, t: -k * y, [1.0], [0, 2])[-1, 0])(0.5)
    with pytest.raises(rd.TraceError, match=r"rd\.solve_ivp"):
        rd.grad(lambda k: scipy.integrate.solve_ivp(lambda t, y: -k * y, (0, 2), [1]).y[0, -1])(0.5)
    with pytest.raises(TypeError, match="not callable"):
        rd.solve_ivp(None, (0, 1), [1])


def test_dense_output_is_not_extrapolated_inside_a_model():
    base = rd.solve_ivp(lambda t, y: -y, (0, 3), [1], dense_output=True)
    close(final(lambda t, y: base.sol(t), 3, [0]), [1 - math.exp(-3)])
    with pytest.warns(RuntimeWarning, match="covers t from 0 to 3"):
        assert not rd.solve_ivp(lambda t, y: base.sol(t), (0, 30), [0]).success


GENERATOR, ZEROS = np.random.default_rng(0), iter(float, 1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),  # noqa: NPY002
        lambda: GENERATOR.normal(),
        lambda: random.random() < 1e-9,
        lambda: next(ZEROS),
    ],
)
def test_draws_that_the_initial_point_hides_are_not_frozen(draw):
    with pytest.raises(rd.TraceError, match="random numbers"):
        rd.grad(lambda k: final(lambda t, y: k + y * draw(), 1, [0])[0])(2.0)
    kick = rd.Event.at([0.5], lambda t, y: y + draw())
    with pytest.raises(rd.TraceError, match="random numbers"):
        rd.grad(lambda k: final(lambda t, y: [k], 1, [0], events=kick)[0])(2.0)


def test_a_model_may_draw_from_streams_of_its_own():
    def rate(t, y, k):
        rates = iter([k, np.random.default_rng(0).random()])
        first = next(rates)
        if t > 2:
            return [0.0]
        return [first * next(rates)]

    slope = rd.grad(lambda k: final(rate, 1, [0], args=(k,))[0])(2.0)
    close(slope, np.random.default_rng(0).random())


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_a_complex_state(mode):
    def solve(w):
        turn = rd.Event.at([1.0], lambda t, y: 1j * y)
        return rd.solve_ivp(
            lambda t, y: 1j * w * y, (0, 2), [1 + 0j], events=turn, dense_output=True
        )

    sol = solve(0.7)
    close(sol.y[0, -1], 1j * np.exp(1.4j))
    close([sol.sol(0.5)[0], sol.y_events[0][0, 0]], np.exp([0.35j, 0.7j]))
    close(rd.grad(lambda w: solve(w).y[0, -1].real, mode=mode)(0.7), -2 * np.cos(1.4))
