"""What to tell the user about how a solve ended, and about derivatives that may not hold."""

from typing import TYPE_CHECKING

import numpy as np

from ..native import records as s

if TYPE_CHECKING:
    from .solver import Run


def _guard(run: "Run", index: float) -> str:
    declared = index < len(run.plan.system.equations.events)
    return f"event {index:.0f}" if declared else "a switch in the model's equations"


def _undefined(run: "Run") -> str:
    if run.state.culprit:
        return (
            "the derivatives become infinite or undefined there, as those of a root do at zero. "
            "Move the parameters off that point, or smooth the model there"
        )
    state = run.state
    y, rate = (run.row(index)[:: state.lanes] for index in (s.Y, s.RATE_NOW))
    if state.dt and state.steps and np.abs(y).max() > 1e10:
        return "the solution overflows. It may blow up, or dt may be too long to be stable"
    which = np.flatnonzero(~np.isfinite(rate))
    where = f"for state {which[0]}" if len(which) and not state.steps else "just beyond that point"
    cause = f"the right-hand side is NaN or infinite {where}"
    if run.plan.failures:
        return f"{cause}. On some paths the model raises: {'; '.join(run.plan.failures)}"
    return (
        f"{cause}. Look for a parameter that is NaN, a division by zero, a root or logarithm of a "
        "negative number, or a table that is read past its end"
    )


def _algebraic(run: "Run") -> str | None:
    """The algebraic equations that stopped the solve, if any did."""
    system, state = run.plan.system, run.state
    if system.algebra is None or state.status not in (s.UNDEFINED, s.STALLED):
        return None
    p, h = run.part("p")[: system.size], run.part("scalars")[s.H] if state.steps else 0.0
    x, rate = (run.row(index)[:: state.lanes] for index in (s.Y, s.RATE_NOW))
    failed, when = system.algebra.last_failure(p)
    if abs(when - state.t) > 2 * abs(h) + 1e-9 * abs(state.t):
        failed = None
    # A Newton step, which the first derivative brings, is not finite where g_z is singular.
    observe = system.function(s.OBSERVE, order=int(failed is None))
    (here,) = observe(state.t, x, p)
    with np.errstate(all="ignore"):
        beyond = observe(state.t + h, x + h * rate, p)[0] if np.isfinite(rate).all() else here
    limit = 1e8 * (1 + np.abs(x).max()) if state.status == s.STALLED else np.inf
    for block in system.algebra.blocks:
        z = system.n + block.unknowns
        if block is failed and np.isfinite(rate).all():
            return (
                f"the solution of {block} ends just beyond that point, where the equations become "
                "singular or undefined. Check the model, or let an event end this branch earlier"
            )
        if block is failed:
            return (
                f"Newton's method finds no solution of {block}. They may have none or be singular "
                "there. Check those equations, or give a z0 nearer to their solution"
            )
        if not (np.abs([here[z], beyond[z]]) < limit).all() and not run.plan.failures:
            return (
                f"the system {block} is singular or undefined there. Look for an equation that "
                "repeats others, a coefficient that is zero, or a value that is NaN"
            )
    return None


def _exhausted(run: "Run") -> str:
    options = run.plan.options
    stiff = not (options.switching or options.stiff or options.dt)
    hint = 'If the problem is stiff, use method="auto"; otherwise raise' if stiff else "Raise"
    hidden = "A hidden jump, as in v / np.sqrt(v * v), makes it chatter: write that with np.sign"
    return f"it took max_steps={options.max_steps} steps. {hint} max_steps or loosen rtol. {hidden}"


def outcome(run: "Run") -> str:
    state = run.state
    if state.status == s.FINISHED:
        return "The solver successfully reached the end of the integration interval."
    if state.status == s.TERMINATED:
        return "A termination event occurred."
    culprit = _guard(run, state.culprit)
    causes = {
        s.UNDEFINED: lambda: _undefined(run),
        s.STALLED: lambda: (
            "the step shrank to the size of rounding, so the solution blows up or is singular "
            "there. Check the model's signs and parameters, or end the span earlier"
        ),
        s.EXHAUSTED: lambda: _exhausted(run),
        s.ZENO: lambda: (
            f"{culprit} happens ever more often, and its times accumulate there (Zeno behaviour). "
            "Add a mode in which the system rests, or end the span earlier"
        ),
        s.CYCLING: lambda: (
            f"{culprit} keeps setting off others, and they it, without time passing. "
            "Give the modes conditions that exclude each other, or some hysteresis"
        ),
        s.SLIDES_TWICE: lambda: (
            "the solution would slide along several switches at once, which Filippov's rule does "
            "not decide. Smooth all but one, as with np.tanh(v / eps) for np.sign(v)"
        ),
    }
    cause = _algebraic(run) or causes[state.status]()
    y = np.array2string(
        run.row(s.Y)[:: state.lanes],
        precision=6,
        threshold=12,
        separator=", ",
        max_line_width=10**4,
    )
    return f"The solve failed at t = {state.t:.9g}, in the state y = {y}: {cause}."


def doubts(run: "Run") -> list[str]:
    texts = {
        s.GRAZING: "{0} is grazing at t = {t:.9g}: its guard only just reaches zero, so a tiny "
        "change may add or remove the event, and the derivative may not be valid.",
        s.SIMULTANEOUS: "{0} and {1} are simultaneous at t = {t:.9g} and do not commute: the "
        "result depends on which comes first, so the derivative is undefined. That of list order "
        "is given.",
    }
    return [
        texts[kind].format(_guard(run, first), _guard(run, second), t=t)
        for kind, (t, first, second) in enumerate(run.part("doubts").reshape(-1, 3))
        if run.state.doubted & (1 << kind)
    ]
