"""The trapezoidal adjoint, against references, closed forms and the solver's own derivatives."""

import _thread
import json
from pathlib import Path

import numpy as np
import pytest
from as_dae import solve_as_dae
from hybrid_problems import PROBLEMS
from support import both_modes, close, runs_of

import retrodict as rd
from retrodict.integrate.sensitivity.trapezoid.adjoint import TrapezoidalAdjoint

REFERENCES = json.loads((Path(__file__).parents[1] / "data" / "hybrid.json").read_text())
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
forward_solvers = pytest.mark.parametrize("method", ["auto", "IDA"])


def error(name, **options):
    """The relative error of the gradient by log p."""
    problem, exact = PROBLEMS[name], np.array(REFERENCES[name]["gradient"])
    gradient = rd.grad(problem.loss(gradient="trapezoidal", **TIGHT, **options))(problem.guess)
    p = problem.guess
    return np.linalg.norm(p * (gradient - exact)) / np.linalg.norm(p * exact)


@pytest.mark.parametrize("name", ["cauer", "rectifier"])
def test_second_order(name):
    errors = np.array([error(name, adjoint_step=h) for h in (1e-3, 5e-4, 2.5e-4)])
    close(np.log2(errors[:-1] / errors[1:]), 2, atol=0.2)
    assert errors[-1] < 1e-6


@pytest.mark.parametrize("step", [None, 0.1])
def test_fifteen_balls(step):
    problem = PROBLEMS["balls_15"]
    loss = problem.loss(solver=solve_as_dae, gradient="trapezoidal", adjoint_step=step)
    close(rd.grad(loss)(problem.guess), REFERENCES["balls_15"]["gradient"], 1e-8)


@pytest.mark.parametrize("name", ["cauer", "rectifier", "robertson", "thermostat"])
def test_default_mesh(name):
    options = {"solver": solve_as_dae} if name == "thermostat" else {}
    assert error(name, **options) < 3e-5


@pytest.mark.parametrize(("name", "step"), [("rectifier", 0.05), ("robertson", 1e3)])
def test_forward_mode_is_the_transpose(name, step):
    """On a mesh so coarse that it is far from the solver's derivative."""
    problem = PROBLEMS[name]
    loss = problem.loss(adjoint_step=step)
    forward, adjoint = (rd.grad(loss, mode=mode)(problem.guess) for mode in ("forward", "adjoint"))
    close(forward, adjoint, 1e-9)
    assert np.abs(adjoint / REFERENCES[name]["gradient"] - 1).max() > 1e-5


def moving_times(p, **options):
    """Everything is differentiated: the span, the samples, the start, the guard and the reset."""
    t0, t1, sample, x0, k, level, kick = p
    event = rd.Event(
        lambda t, x, z: z[0] - level - 0.01 * t, lambda t, x, z: x + kick * t * z, direction=-1
    )
    sol = rd.solve_dae(
        lambda t, x, z: -k * z * (2 + np.sin(t)), lambda t, x, z: z**3 + z - x, (t0, t1), [x0], [0],
        t_eval=[t0, sample, 2 * sample, t1], events=event, **options,
    )  # fmt: skip
    return np.concatenate([sol.y.ravel(), sol.t_events[0], sol.y_events[0].ravel()])


def doses(p, **options):
    """At the start, twice at one time, on a sample, and at the end."""
    k, lag, amount = p
    given = rd.Event.at([0, lag, lag, 2, 3], lambda t, y, a: y + a, [amount, 1, amount, 2, 3])
    sol = solve_as_dae(lambda t, y: -k * y**2, (0, 3), [0], given, t_eval=[0, 1, 2, 3], **options)
    return sol.y


def cascade(p, **options):
    """One reset carries another guard across, and a third event is simultaneous by chance."""
    events = [
        rd.Event(lambda t, y: y[0] - 1, lambda t, y: y + np.array([0, 5 * p[1], 0]), 1),
        rd.Event(lambda t, y: y[1] - 3, lambda t, y: y * [p[1], p[1], 1], 1),
        rd.Event(lambda t, y: y[2] - 1, lambda t, y: y * [1, 1, 0.3], 1),
    ]
    sol = solve_as_dae(
        lambda t, y: [p[0], np.sin(y[0]), p[2]],
        (0, 1.5),
        [0, 0, 0],
        events,
        t_eval=[1.5],
        **options,
    )
    return np.concatenate([sol.y[:, 0], *sol.t_events])


def terminal(p, **options):
    bounce = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], -p[1] * y[1]], -1, terminal=2)
    sol = solve_as_dae(lambda t, y: [y[1], -p[0] - y[1]], (0, np.inf), [1, 0], bounce, **options)
    return np.append(sol.y[:, -1], sol.t[-1])


def switches(p, **options):
    def rate(t, y):
        return np.where(y > p[0], -0.2 * y, 0) + (t % p[1] < 0.5) + np.interp(t, [0, 1, 3], p)

    return solve_as_dae(rate, (0, 3), [0], t_eval=[1.1, 3], **options).y


def sliding(p, **options):
    """A block stops, sticks, and slips again. z is the force of friction."""
    return rd.solve_dae(
        lambda t, x, z: [x[1], p[2] * t - z[0]], lambda t, x, z: np.sinh(z - p[0] * np.sign(x[1])),
        (0, 3), [0, p[1]], [0], t_eval=[0.1, 1.5, 3], **options,
    ).y  # fmt: skip


def backward(p, **options):
    halve = rd.Event(lambda t, y: y[0] - p[1], lambda t, y: y / 2)
    return solve_as_dae(lambda t, y: -p[0] * y, (2, 0), [1], halve, t_eval=[1, 0], **options).y


def resting(p, **options):
    """The state never moves, but its derivative does, and quickly."""
    t = [1e-3, 3e-3, 10]
    return solve_as_dae(lambda t, y: 500 * (p - y), (0, 10), [0], t_eval=t, **options).y


CASES = {
    moving_times: [0.1, 4, 1.1, 2, 0.9, 0.5, 0.7],
    doses: [0.7, 0.4, 1.5],
    cascade: [1, 0.8, 1],
    terminal: [9.81, 0.8],
    switches: [1, 1.2, 0.3],
    sliding: [2, 0.5, 1.1],
    backward: [0.8, 1.5],
    resting: [0],
}


@forward_solvers
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_solvers_derivative(case, method):
    p = np.array(CASES[case], float)
    exact = rd.jacobian(lambda p: case(p, **TIGHT))(p)
    for mode in ("forward", "adjoint"):
        found = rd.jacobian(lambda p: case(p, method=method, gradient="trapezoidal"), mode=mode)(p)
        close(found, exact, 1e-4, 3e-5 * np.abs(exact).max())


def test_an_empty_span_has_the_rate_for_its_derivative():
    def end(t1):
        sol = solve_as_dae(lambda t, y: -3 * y, (1, t1), [2], t_eval=[t1], gradient="trapezoidal")
        return sol.y[0, 0]

    close(rd.grad(end)(1.0), -6)


@both_modes
def test_the_rule_is_the_trapezoidal_one(mode):
    """On y′ = −3y, each of four steps of 1/4 multiplies by (1 − 3/8) / (1 + 3/8)."""

    def end(y0):
        sol = solve_as_dae(lambda t, y: -3 * y, (0, 1), [y0], t_eval=[1], dt=0.5, adjoint_step=0.3)
        return sol.y[0, 0]

    close(rd.grad(end, mode=mode)(1.0), (5 / 11) ** 4, 1e-13)


@forward_solvers
def test_replay_follows_the_events_that_happen(method):
    problem = PROBLEMS["ball"]

    def loss(p, **options):
        return np.sum(problem.solve(p, solver=solve_as_dae, **options).y ** 2)

    points = np.array([[9.5, 0.78, 1.05], [4, 0.9, 2], [9.5, 0.78, 1.05], [12, 0.8, 1]])
    replayed = rd.jit(rd.grad(lambda p: loss(p, method=method, gradient="trapezoidal")))
    with runs_of(loss) as traces:
        gradients = [replayed(p) for p in points]
    assert len(traces) == 1
    close(gradients, [rd.grad(loss)(p) for p in points], 1e-5)


def test_a_fit_with_thousands_of_outputs():
    cauer, names = PROBLEMS["cauer"], ["v1", "v3", "v5", "i1", "i2"]

    def model(t, p=cauer.true * 1.0001):
        return dict(zip(names, cauer.solve(p, gradient="trapezoidal").x, strict=True))

    result = rd.fit(
        model, {"t": 0.04 * np.arange(501), **dict(zip(names, cauer.data, strict=True))}
    )
    close(result.params["p"], cauer.true)


@forward_solvers
def test_simultaneous_events_that_do_not_commute_warn(method):
    def end(p):
        events = [rd.Event.at(p[0], lambda t, y: y + 1), rd.Event.at(p[1], lambda t, y: 2 * y)]
        options = {"t_eval": [2], "method": method, "gradient": "trapezoidal"}
        return solve_as_dae(lambda t, y: y, (0, 2), [1], events, **options).y[0, 0]

    with pytest.warns(rd.GradientWarning, match="simultaneous at t = 1"):
        rd.grad(end)(np.ones(2))


def test_ctrl_c_stops_a_sweep(monkeypatch):
    """Of 10⁵ nodes, the loop carries 400 columns over only a few before Python runs again."""
    march, done = TrapezoidalAdjoint.march, []

    def interrupted(self, segment):
        def kernel(loop=self._kernel):
            loop()
            done.append(self.state.done)
            _thread.interrupt_main()

        self._kernel = kernel
        march(self, segment)

    def states(y0):
        options = {"t_eval": [100], "adjoint_step": 1e-3}
        return solve_as_dae(lambda t, y: np.roll(y, 1) - y, (0, 100), y0, **options).y

    monkeypatch.setattr(TrapezoidalAdjoint, "march", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rd.jacobian(lambda y0: np.ones((400, 10)) @ states(y0), mode="adjoint")(np.arange(10.0))
    assert 0 < max(done) < 5000


def decay(k, **options):
    return solve_as_dae(lambda t, y: -k * y, (0, 1), [1], t_eval=[1], **options).y[0, 0]


def test_second_derivatives_are_refused():
    with pytest.raises(rd.TraceError, match="first derivatives only"):
        rd.hessian(lambda k: decay(k, gradient="trapezoidal"))(1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": "adjoint"}, "gradient='adjoint' is unknown"),
        ({"adjoint_step": 0}, "adjoint_step must be a positive number"),
        ({"adjoint_step": 1e-12}, "Pass a longer adjoint_step"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rd.DataError, match=message):
        rd.grad(lambda k: decay(k, **options))(1.0)
