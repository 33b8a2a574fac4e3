"""Solves inside the step of rd.scan, against the same loop in Python and against closed forms."""

import numpy as np
import pytest
from scipy import special
from support import both_modes, close, runs_of, unrolled

import retrodict as rd

T = np.linspace(0, 3, 7)
SPANS = np.column_stack([T[:-1], T[1:]])
P = np.array([0.7, 1.3])


def controlled(p, scan=rd.scan):
    def rates(y, t, push):
        return [y[1], (push if push > 0 else p[1] * push) - p[0] * np.sin(y[0]) + np.cos(t)]

    def step(y, span):
        path = rd.odeint(rates, y, np.linspace(*span, 3), args=(0.8 - y[0],))
        return path[-1], path[1, 0]

    return np.sum(scan(step, np.array([p[1], 0.0]), SPANS)[1] ** 2)


def moving_times(p, scan=rd.scan, **options):
    def step(state, _):
        t, y = state
        sol = rd.solve_ivp(lambda t, y: -p[0] * t * y, (t, t + p[1] * y[0]), y, **options)
        return (sol.t[-1], sol.y[:, -1]), sol.y[0, 0]

    (t, _), ys = scan(step, (0.1, np.ones(1)), length=3)
    return t + ys.sum()


def fixed_steps(p, scan=rd.scan):
    return moving_times(p, scan, method="RK4", dt=0.07)


def backwards(p, scan=rd.scan):
    def step(y, span):
        sol = rd.solve_ivp(lambda t, y: p[0] * y - t, (span[0], span[1]), [y], "Radau", span)
        return sol.y[0, -1], None

    return scan(step, p[1], np.array([[0, 1.0], [1, 0.3], [0.3, 0.3]]))[0]


def bounces(p, scan=rd.scan):
    ground = rd.Event(lambda t, y: y[0], direction=-1, terminal=True)

    def step(state, _):
        t, speed = state
        sol = rd.solve_ivp(lambda t, y: [y[1], -p[1]], (t, np.inf), [0, speed], events=ground)
        return (sol.t_events[0][0], -p[0] * sol.y_events[0][0, 1]), sol.t[-1] * sol.status

    return scan(step, (0.0, 1.0), length=4)[1].sum()


def resets(p, scan=rd.scan):
    def step(y, span):
        spike = rd.Event(lambda t, y: y[0] - 1, lambda t, y: [0.2 * p[0]], direction=1)
        doses = rd.Event.at(
            span[0] + np.array([0.4, 0.1]) * p[0], lambda t, y, d: y - d, [0.1, 0.2]
        )
        sol = rd.solve_ivp(
            lambda t, y: 2 * p[1] - y, span, y, t_eval=span[1:], events=[spike, doses]
        )
        last = sol.t_events[0][-1] if sol.t_events[0].size else 0.0
        return sol.y[:, 0], last * sol.t_events[1][1]

    y, lasts = scan(step, np.zeros(1), SPANS)
    return y[0] + lasts.sum()


def algebraic(p, scan=rd.scan):
    def step(state, span):
        f, g = (lambda t, x, z: -p[0] * z), (lambda t, x, z: z**3 + p[1] * z - x)
        sol = rd.solve_dae(f, g, span, *state)
        return (sol.x[:, -1], sol.z[:, -1]), sol.z[0, -1]

    return scan(step, (np.ones(1), np.ones(1)), SPANS)[1].sum()


def sometimes(p, scan=rd.scan):
    def step(y, x):
        if x > 0:  # Otherwise the solve would fail.
            y = rd.odeint(lambda y, t: -p[0] * np.sqrt(x) * y, y, [0, 1.0, 0.5])[1, 0]
        return y * p[1], None

    return scan(lambda y, x: scan(step, y, x * np.array([-1.0, 2.0])), 1.0, T[1:3])[0]


def opaque(p, scan=rd.scan):
    def step(y, span):
        return rd.odeint(lambda y, t: -p[0] * rd.opaque(special.dawsn)(y), y, span)[-1], None

    return scan(step, p[1:], SPANS[:2])[0][0]


@pytest.mark.parametrize(
    "f",
    [
        controlled,
        moving_times,
        fixed_steps,
        backwards,
        bounces,
        resets,
        algebraic,
        sometimes,
        opaque,
    ],
)
@both_modes
def test_values_and_gradients(f, mode):
    close(f(P), f(P, unrolled), 1e-9)
    fast = rd.jit(rd.grad(f, mode=mode))
    for p in (P, 1.05 * P):
        close(fast(p), rd.grad(f)(p, unrolled), 2e-6)


def decays(p):
    def step(y, span):
        return rd.odeint(lambda y, t: -p.sum() * y, y, span)[-1, 0], None

    return rd.scan(step, 1.0, SPANS)[0]


@pytest.mark.parametrize("count", [2, 40])
def test_second_derivatives(count):
    p = np.full(count, 0.5 / count)
    close(rd.hessian(decays)(p), np.full((count, count), 9 * np.exp(-1.5)))
    close(rd.jvp(rd.grad(decays, mode="adjoint"), (p,), (p,))[1], 4.5 * np.exp(-1.5))


def test_a_fit_traces_its_model_once():
    def rate(y, t, k, dose):
        return dose - k * y

    def model(t, dose, k):
        def step(state, x):
            y = rd.odeint(rate, state[1], [state[0], x[0]], args=(k, x[1]))[-1, 0]
            return (x[0], y), y

        return rd.scan(step, (0.0, 0.0), (t, dose))[1]

    t = np.linspace(0.1, 5, 50)
    data = {"t": t, "dose": np.ones(50), "y": (1 - np.exp(-0.8 * t)) / 0.8 + 1e-7 * np.cos(9 * t)}
    with runs_of(rate) as runs:
        found = rd.fit(model, data, start={"k": 0.3})
    close(found.params["k"], 0.8)
    assert len(runs) < 5


def test_a_failed_solve_names_its_step():
    def f(y0, **options):
        def step(y, span):
            return rd.solve_ivp(lambda t, y: y**2, span, y, **options).y[:, -1], None

        return rd.scan(step, [y0], SPANS)[0][0]

    fast = rd.jit(rd.grad(f))
    fast(0.1)
    untraceable = lambda y0: f(y0, dense_output=True)  # noqa: E731
    for g in (f, rd.grad(f), rd.grad(f, mode="adjoint"), fast, untraceable):
        with pytest.raises(
            rd.SolveError, match=r"in step 2 of rd.scan: The solve failed at t = 1.2"
        ):
            g(0.8)


@pytest.mark.parametrize(
    ("read", "options", "kind", "cause"),
    [
        (lambda sol: sol.y.sum(), {}, rd.TraceError, "own steps"),
        (lambda sol: sol.sol(sol.t[0])[0], {"dense_output": True}, rd.TraceError, "dense output"),
        (lambda sol: len(sol.t_events[0]), {}, rd.TraceError, "Read their .size"),
        (lambda sol: sol.y.sum(), {"t_eval": [0.4, 0.1]}, None, None),
        (
            lambda sol: sol.y.sum(),
            {"t_eval": [0.1, 0.95]},
            rd.SolveError,
            "step 1 .* ends the solve",
        ),
    ],
)
def test_results_whose_shape_would_change(read, options, kind, cause):
    def f(k, scan=rd.scan):
        def step(total, x):
            stop = rd.Event(lambda t, y: y[0] - x, terminal=True)
            sol = rd.solve_ivp(lambda t, y: [k], (0, 1), [0.0], events=stop, **options)
            return total + read(sol), None

        return scan(step, 0.0, np.array([2.0, 0.9]))[0]

    if kind is None:
        close(rd.grad(f)(1.0), 1.0)
        return
    with pytest.raises(kind, match=cause):
        rd.grad(f)(1.0)
    with pytest.warns(RuntimeWarning, match="cannot be traced"):
        close(f(1.0), f(1.0, unrolled))


@pytest.mark.parametrize("times", [[0, 2.0, 1.0], [0, np.nan, 1.0], [0, 1.0, np.inf]])
def test_times_that_cannot_be_solved_for(times):
    def f(k):
        xs = np.array([[0, 1.0, 2.0], times])
        return rd.scan(lambda y, t: (rd.odeint(lambda y, t: -k * y, y, t)[-1, 0], None), 1.0, xs)[0]

    with pytest.raises(rd.SolveError, match=r"in step 1 of.*must be"):
        rd.grad(f)(1.0)
