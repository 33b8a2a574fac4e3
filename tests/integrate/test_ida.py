"""SUNDIALS IDA as the forward solver. Its other derivatives are tested with the trapezoid's."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from as_dae import solve_as_dae
from hybrid_problems import PROBLEMS
from support import close

import retrodict as rd

REFERENCES = json.loads((Path(__file__).parents[1] / "data" / "hybrid.json").read_text())


def ida(rate, span, y0, events=(), **options):
    return solve_as_dae(rate, span, y0, events, method="IDA", **options)


@pytest.mark.parametrize("name", ["cauer", "rectifier", "robertson", "balls_3"])
def test_loss_and_gradient(name):
    problem, expected = PROBLEMS[name], REFERENCES[name]
    options = {"solver": solve_as_dae} if name == "balls_3" else {}
    loss = problem.loss(method="IDA", rtol=1e-9, atol=1e-12, **options)
    value, gradient = rd.value_and_grad(loss)(problem.guess)
    close(value, expected["loss"], 1e-5)
    close(gradient, expected["gradient"], 1e-4)


def test_the_steps_are_those_of_sundials():
    from sksundae.ida import IDA

    def residual(t, y, rate, result):
        result[:] = rate[0] + y[1], y[1] - y[0] ** 2

    alone = IDA(residual, algebraic_idx=[1], rtol=1e-6, atol=1e-10, max_num_steps=10**4)
    steps = len(alone.solve([0, 10], [1, 1], [-1, -2]).t)
    f, g = lambda t, x, z: -z, lambda t, x, z: z - x**2
    sol = rd.solve_dae(f, g, (0, 10), [1], [5], method="ida", rtol=1e-6)
    close(sol.y, [1 / (1 + sol.t), 1 / (1 + sol.t) ** 2], 1e-4)
    close(sol.nsteps, steps, 0.2)
    assert sol.nsteps < sol.nfev < 3 * sol.nsteps
    assert sol.njev > 0


def test_a_double_crossing_inside_one_step_is_found():
    def solve(*events):
        return ida(lambda t, y: [1], (0, 10), [0], events)

    assert not np.any(np.abs(solve().t - 7) <= 1e-3)
    close(solve(rd.Event(lambda t, y: (y[0] - 7) ** 2 - 1e-6)).t_events[0], [6.999, 7.001], 1e-9)


def test_dense_output_and_step_limits():
    sol = ida(lambda t, y: [np.cos(t)], (0, 3), [0], dense_output=True, max_step=0.01)
    t = np.linspace(0, 3, 77)
    close(sol.sol(t)[0], np.sin(t), atol=1e-7)
    assert np.diff(sol.t).max() <= 0.01 * (1 + 1e-9)


@pytest.mark.parametrize(
    ("rate", "cause"),
    [(lambda t, y: y**2, "blows up"), (lambda t, y: [np.sqrt(1 - t)], "NaN or infinite")],
)
def test_a_failure_gives_time_and_state(rate, cause, capsys):
    with pytest.warns(RuntimeWarning, match=rf"failed at t = (1|0\.999).*y = \[.*{cause}"):
        sol = ida(rate, (0, 2), [1], rtol=1e-5)
    assert not sol.success
    with pytest.raises(rd.SolveError, match="failed at t = "):
        rd.grad(lambda y0: ida(rate, (0, 2), [y0], t_eval=[2], rtol=1e-5).y.sum())(1.0)
    assert capsys.readouterr().out == ""


def test_bounces_below_the_tolerance_do_not_fall_through():
    bounce = rd.Event(lambda t, y: y[0] - 1, lambda t, y: [y[0], -0.1 * y[1]], -1)
    close(ida(lambda t, y: [y[1], -9.81], (0, 5), [2, 0], bounce).y[:, -1], [1, 0], atol=1e-9)


def test_ctrl_c_inside_sundials_reaches_the_caller():
    @rd.opaque
    def rate(y):
        if y[0] < 0.5:
            raise KeyboardInterrupt
        return -y

    with pytest.raises(KeyboardInterrupt):
        ida(lambda t, y: rate(y), (0, 5), [1])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gradient": "solver"}, 'Use gradient="trapezoidal"'), ({"dt": 0.1}, "Leave dt out")],
)
def test_options_that_ida_cannot_serve(options, message):
    with pytest.raises(rd.DataError, match=message):
        ida(lambda t, y: -y, (0, 1), [1], **options)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sksundae", None)
    with pytest.raises(rd.DataError, match=r"pip install .retrodict\[ida\]"):
        ida(lambda t, y: -y, (0, 1), [1])
