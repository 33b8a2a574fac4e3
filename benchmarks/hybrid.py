"""The loss and gradient of a problem with events, in Retrodict and in each peer."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, redirect_stderr
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .gradients import TOLERANCES, WHOLE_LOOPS, WHOLE_LOOPS_NOTE, configure_jax, jax_call
from .problem import relative_error
from .race import ROUNDS, Call, Contender, Ladder, race
from .report import Table

REQUIRED = 1e-6


@dataclass(frozen=True)
class Equations:
    """An ODE with events at given parameters, on one peer's arrays. Guards fire when they fall."""

    rates: Callable  # (t, y)
    guards: Callable  # (y), to a vector.
    reset: Callable  # (the guard's index, y)


@dataclass(frozen=True)
class HybridProblem:
    """The mean squared error of the states `measured` against `data`, at evenly spaced times."""

    y0: np.ndarray
    p: np.ndarray
    times: np.ndarray
    measured: np.ndarray
    data: np.ndarray  # A row for each measured state.
    exact: np.ndarray  # The loss, then its gradient.
    simulate: Callable  # (times, p, rtol=, atol=), to the measured states, with Retrodict.
    in_jax: Callable[[Any], Equations]
    in_casadi: Callable[[Any], Equations]
    diffrax_methods: Sequence[tuple[str, str]]  # A solver's name, and "forward" or "reverse".
    events: int  # How many happen. diffrax's reverse mode must know beforehand.
    # Where any step is exact, diffrax needs no error control. It needs a fixed step short enough
    # not to miss a pair of crossings, and these are its settings in place of tolerances.
    fixed_steps: Sequence[float] = ()


def hybrid_table(title: str, problem: HybridProblem, target: float, note: str) -> Table:
    contenders = [
        Contender("Retrodict", partial(retrodict_ladders, problem)),
        Contender("diffrax", partial(diffrax_ladders, problem), target),
        Contender("diffrax, whole loops", partial(diffrax_ladders, problem), None, WHOLE_LOOPS),
        Contender("CasADi", partial(casadi_ladders, problem), target),
    ]
    caption = (
        f"Warm loss and gradient; states: {len(problem.y0)}, parameters: {len(problem.p)}, sample "
        f"times: {len(problem.times)}. {note} Each contender has its fastest setting with a "
        f"relative error under {REQUIRED:g} in every component. Best of {ROUNDS} interleaved "
        f"rounds. {WHOLE_LOOPS_NOTE}"
    )
    return Table(title, caption, race(contenders, partial(relative_error, problem.exact), REQUIRED))


def retrodict_gradient(problem: HybridProblem, tolerance: float) -> Call:
    import retrodict as rd

    def loss(p: np.ndarray) -> float:
        states = problem.simulate(problem.times, p, rtol=tolerance, atol=tolerance)
        return np.mean((states - problem.data) ** 2)

    return partial(rd.jit(rd.value_and_grad(loss)), problem.p)


def retrodict_ladders(problem: HybridProblem) -> Iterator[Ladder]:
    yield (
        (f"default method, tol {tol:.0e}", retrodict_gradient(problem, tol)) for tol in TOLERANCES
    )


def diffrax_gradient(problem: HybridProblem, method: str, mode: str) -> Callable[[float], Call]:
    """The call at any tolerance or step, which is an argument: it compiles once.

    One solve runs from each event to the next, stopped by the least of the guards. Neither mode
    runs more segments than there are.
    """
    import diffrax
    import jax
    import jax.numpy as jnp
    import optimistix

    times, data = jnp.asarray(problem.times), jnp.asarray(problem.data.T)
    first, spacing, end = problem.times[0], problem.times[1] - problem.times[0], problem.times[-1]
    indices = np.arange(len(times))
    if mode == "forward":
        differentiate, adjoint, steps = jax.jacfwd, diffrax.ForwardMode(), 4096
    else:  # With a checkpoint for every step, nothing is recomputed.
        differentiate, adjoint, steps = jax.grad, diffrax.RecursiveCheckpointAdjoint(128), 128
    several = len(problem.in_jax(problem.p).guards(problem.y0)) > 1
    # On the least of several guards, Newton's method can end at the root of the previous event.
    root_finder = (
        optimistix.Bisection(1e-10, 1e-10, flip=True) if several else optimistix.Newton(1e-8, 1e-8)
    )

    def misfit(t: jax.Array, y: jax.Array, _: None) -> jax.Array:
        """Saved in place of the state, which keeps each segment's buffer small."""
        return jnp.sum(
            (y[problem.measured] - data[jnp.rint((t - first) / spacing).astype(int)]) ** 2
        )

    def loss(p: jax.Array, setting: jax.Array) -> tuple[jax.Array, jax.Array]:
        equations = problem.in_jax(p)

        def least_guard(t: jax.Array, y: jax.Array, args: None, t0: jax.Array, **_: Any) -> Any:
            return jnp.where(t > t0, equations.guards(y).min(), 1.0)  # One is zero at a restart.

        def segment(state: tuple) -> tuple:
            t, y, sampled, total, _ = state
            due = times[jnp.minimum(sampled + indices, indices[-1])]
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, _: equations.rates(t, y)),
                getattr(diffrax, method)(),
                t0=t,
                t1=end,
                dt0=setting if problem.fixed_steps else None,
                y0=y,
                saveat=diffrax.SaveAt(
                    subs=[diffrax.SubSaveAt(ts=due, fn=misfit), diffrax.SubSaveAt(t1=True)]
                ),
                stepsize_controller=diffrax.ConstantStepSize()
                if problem.fixed_steps
                else diffrax.PIDController(rtol=setting, atol=setting),
                event=diffrax.Event(least_guard, root_finder, direction=False),
                adjoint=adjoint,
                max_steps=steps,
                throw=False,
            )
            (reached, (t,)), (terms, (y,)) = solution.ts, solution.ys
            new = jnp.isfinite(reached) & (sampled + indices < len(times))
            going = (solution.result == diffrax.RESULTS.event_occurred) & (t > state[0])
            y = equations.reset(jnp.argmin(equations.guards(y)), y)
            return t, y, sampled + new.sum(), total + jnp.where(new, terms, 0).sum(), going

        start = (0.0, jnp.asarray(problem.y0), 0, 0.0, True)
        if mode == "forward":
            last = jax.lax.while_loop(lambda state: state[-1], segment, start)
        else:
            last = jax.lax.fori_loop(0, problem.events + 1, lambda _, state: segment(state), start)
        value = last[3] / data.size
        return value, value

    compiled = jax.jit(differentiate(loss, has_aux=True))
    return partial(jax_call, compiled, problem.p)


def diffrax_ladders(problem: HybridProblem) -> Iterator[Ladder]:
    configure_jax()
    kind, settings = ("step", problem.fixed_steps) if problem.fixed_steps else ("tol", TOLERANCES)
    for method, mode in problem.diffrax_methods:
        at = diffrax_gradient(problem, method, mode)
        yield ((f"{method}, {mode}, {kind} {setting:.0e}", at(setting)) for setting in settings)


def casadi_ladders(problem: HybridProblem) -> Iterator[Ladder]:
    """CVODES with CasADi's own events, which have forward sensitivities only."""
    import casadi

    t, index = casadi.SX.sym("t"), casadi.SX.sym("index")
    y, p = casadi.SX.sym("y", len(problem.y0)), casadi.SX.sym("p", len(problem.p))
    equations = problem.in_casadi(p)
    rates, guards = casadi.cse([equations.rates(t, y), equations.guards(y)])
    system = {"t": t, "x": y, "p": p, "ode": rates, "zero": guards}
    transition = casadi.Function(
        "transition",
        {"index": index, "t": t, "x": y, "p": p, "post_x": equations.reset(index, y)},
        casadi.event_in(),
        casadi.event_out(),
    )

    def gradient(formula: str, tolerance: float, more: dict) -> Call:
        options = {
            "transition": transition,
            "max_events": 1000,
            "event_tol": 1e-9,
            "max_event_iter": 20,
            "reltol": tolerance,
            "abstol": tolerance,
            "linear_multistep_method": formula,
            "nonlinear_solver_iteration": "functional" if formula == "adams" else "newton",
        }
        solve = casadi.integrator("solve", "cvodes", system, 0.0, problem.times, options | more)
        q = casadi.MX.sym("q", len(problem.p))
        states = solve(x0=problem.y0, p=q)["xf"][problem.measured.tolist(), :]
        value = casadi.sumsqr(states - problem.data) / problem.data.size
        slopes = casadi.jtimes(value, q, np.eye(len(problem.p)))
        both = casadi.Function("both", [q], [value, slopes])
        return lambda: tuple(result.full().ravel() for result in both(problem.p))

    def ladder(formula: str, tolerances: Sequence[float], **more: Any) -> list[tuple[str, Call]]:
        label = f"CVODES {formula}" + ", compiled" * bool(more)
        with redirect_stderr(io.StringIO()):  # Each integrator says that events are experimental.
            return [(f"{label}, tol {t:.0e}", gradient(formula, t, more)) for t in tolerances]

    adams = ladder("adams", TOLERANCES)
    yield adams
    yield ladder("bdf", TOLERANCES)
    # Compiling takes seconds for each setting, so only the loosest that is accurate gets it.
    for tolerance, (_, call) in zip(TOLERANCES, adams, strict=True):
        if shutil.which("gcc") and relative_error(problem.exact, call()) <= REQUIRED:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                flags = {"flags": ["-O2", "-march=native"], "cleanup": False}
                jit = {"jit": True, "compiler": "shell", "jit_cleanup": False, "jit_options": flags}
                compiled = ladder("adams", [tolerance], **jit)
            yield compiled
            return
