"""Methods from outside the package: a stiff one, one with a history, and one with a stepper."""

import weakref
from dataclasses import dataclass, replace

import numpy as np
import pytest
from outside_methods import AB2, RODAS3, pendulum, rebound, wall
from support import both_modes, close, differences

import retrodict as rd
from retrodict.integrate.methods.method import Method, StepEnd, Traits
from retrodict.integrate.methods.model_calls import factorise, rate, solve
from retrodict.integrate.native import codes
from retrodict.integrate.sensitivity import adjoint
from retrodict.kernels.kernel import address, callback

from .test_methods import exact, robertson
from .test_methods import rate as separable


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Trapezoidal(Method):
    """The implicit trapezoidal rule. Its stepper takes the steps, and `step` gives the adjoint."""

    traits = Traits(stages=0, coefficients=3, step_cost=0, stiff=True)

    def step(self, start):
        t, y, y_new = start.t, start.y, start.y
        factors = factorise(t, y, 2 / start.h)
        for _ in range(6):
            residual = start.rate + rate(start.t_new, y_new) - 2 / start.h * (y_new - y)
            y_new = y_new + solve(t, y, residual, factors)
        return StepEnd(y_new, [], rate(start.t_new, y_new))

    def dense_output(self, start, end):
        return [start.y, end.y - start.y, 0.5 * start.h * (start.rate - end.rate)]

    def stepper(self, system, arena):
        return KeptJacobian(system, arena)


class KeptJacobian:
    """Simplified Newton iterations, with a Jacobian that is renewed when they slow down."""

    def __init__(self, system, arena):
        self.system, self.arena, this = system, arena, weakref.proxy(self)
        self.kernels = {codes.STEP: callback(lambda: this.step(), ())}
        self.memory = np.zeros(system.n**2)

    def evaluate(self, kind, t, y, result):
        arena, size = self.arena, self.arena.state.size
        kernel = self.system.maker(kind, 0, size.lanes, arena["model.active"].view(np.intp))()
        given = np.array([t]), y.copy(), arena["model.p"], result
        kernel.bind(*map(address, given))()

    def step(self):
        arena, state = self.arena, self.arena.state
        step, n, lanes = state.step, state.size.n, state.size.lanes
        names = "y", "rate", "y_new", "rate_new"
        y, f, y_new, f_new = (arena[f"work.{x}"][: n * lanes].reshape(n, lanes) for x in names)
        y_new[:], arena["norms"][:] = y, 0
        for iteration in range(100):
            if iteration == 7 or iteration == step.h_before == 0:
                self.evaluate(codes.JACOBIAN, step.t, y[:, 0], self.memory)
                state.counts.njev += 1
            self.evaluate(codes.RATE, step.t_new, y_new, f_new)
            residual = f + f_new - 2 / step.h * (y_new - y)
            change = np.linalg.solve(2 / step.h * np.eye(n) - self.memory.reshape(n, n), residual)
            if np.abs(change).max() < 1e-11:
                return
            y_new += change
        raise AssertionError("Newton's method does not converge.")


TRAPEZOIDAL = Trapezoidal(name="trapezoidal", source="", order=2, error_order=0, dense_order=2)
BOUNCE, P = rd.Event(wall, rebound, -1), np.array([2.0, 0.9])


def bouncing(p, method, **options):
    times = np.linspace(0, 6, 10)
    return rd.solve_ivp(
        pendulum, (0, 6), [1, 0], method, times, events=BOUNCE, args=(p,), **options
    )


def test_rodas3_meets_its_order_conditions():
    RODAS3.check()
    with pytest.raises(ValueError, match="Rodas3: the step misses an order condition"):
        replace(RODAS3, order=4).check()


@both_modes
@pytest.mark.parametrize("method", [RODAS3, AB2, TRAPEZOIDAL], ids=repr)
def test_observed_order_of_state_and_gradient(mode, method):
    def errors(dt, t):
        def sampled(k):
            return rd.solve_ivp(separable, (0, 4), [1], method, t, args=(k,), dt=dt).y[0]

        return np.abs([sampled(0.5), rd.jacobian(sampled, mode=mode)(0.5)] - exact(t)).max(axis=1)

    for t in (np.arange(1.0, 5), np.linspace(0, 4, 38)):
        close(np.log2(errors(0.02, t) / errors(0.01, t)), method.order, atol=0.45)


@both_modes
def test_rodas3_on_a_stiff_problem(mode):
    def solved(p):
        t = np.logspace(-2, 4, 20)
        return rd.solve_ivp(robertson, (0, 1e4), [1, 0, 0], RODAS3, t, args=(p,), rtol=1e-6)

    p = [0.04, 3e7, 1e4]
    gradient = rd.grad(lambda p: np.sum((solved(p).y - 1) ** 2), mode=mode)(p)
    close(gradient, [-0.55134, 6.2766e-9, -3.7643e-5], 5e-5)
    assert solved(p).nlu == solved(p).nsteps < 1000


@both_modes
@pytest.mark.parametrize("method", [RODAS3, AB2], ids=repr)
def test_adaptive_steps_through_events(mode, method):
    expected = rd.jacobian(lambda p: bouncing(p, "DOP853", rtol=1e-11).y)(P)
    found = rd.jacobian(lambda p: bouncing(p, method, rtol=1e-8, atol=1e-8).y, mode=mode)(P)
    close(found, expected, atol=1e-4)


@both_modes
@pytest.mark.parametrize("method", [AB2, TRAPEZOIDAL], ids=repr)
def test_fixed_step_derivatives_are_those_of_the_steps(mode, method):
    def sampled(p):
        return rd.solve_ivp(pendulum, (0, 2), [p[1], 0], method, [0.53, 2], args=(p,), dt=0.1).y

    close(rd.jacobian(sampled, mode=mode)(P), differences(sampled, P, 1e-4), atol=1e-6)


def test_an_event_voids_the_history():
    """With the rate from before the jump, a step would not be exact on this broken line."""
    turn = rd.Event.at([0.5], lambda t, y: y * [1, -1])
    sol = rd.solve_ivp(lambda t, y: [y[1], 0], (0, 1), [0, 1], AB2, [1], events=turn, dt=0.125)
    close(sol.y[:, 0], [0, -1], atol=1e-14)


def test_a_stepper_keeps_its_jacobian_for_many_steps():
    sol = bouncing(P, TRAPEZOIDAL, dt=0.1)
    assert 0 < sol.njev < sol.nsteps / 10


@pytest.mark.parametrize("method", [AB2, TRAPEZOIDAL], ids=repr)
def test_checkpoints_keep_a_history_and_a_steppers_memory(method, monkeypatch):
    def loss(p):
        return np.sum(bouncing(p, method, dt=0.05).y ** 2)

    whole = rd.grad(loss, mode="adjoint")(P)
    for name in ("TAPE_BYTES", "CHECKPOINT_BYTES", "_MOST_BYTES"):
        monkeypatch.setattr(adjoint, name, 1)
    assert rd.grad(loss, mode="adjoint")(P).tolist() == whole.tolist()
    close(whole, rd.grad(loss, mode="forward")(P), 1e-8)


@pytest.mark.parametrize("method", [RODAS3, AB2], ids=repr)
def test_an_ensemble_takes_them(method):
    params = P * np.linspace(1, 2, 20)[:, None]
    runs = rd.solve_ensemble(pendulum, (0, 2), [1, 0], params, [0.7, 2], method=method, rtol=1e-7)
    expected = rd.solve_ensemble(pendulum, (0, 2), [1, 0], params, [0.7, 2])
    close(runs.y, expected.y, atol=2e-4)
    close(runs.vjp(runs.y, wrt="params"), expected.vjp(runs.y, wrt="params"), atol=5e-4)
