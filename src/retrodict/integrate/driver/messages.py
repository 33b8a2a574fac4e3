"""What to tell the user about how a solve ended, and about derivatives that may not hold."""

import numpy as np

from ...graph.graph import Floats
from ...kernels.native.arena import Arena
from ..native import codes
from ..native.records import SolverState
from .plan import SolvePlan


def _values(arena: Arena[SolverState], vector: str) -> Floats:
    size = arena.state.size
    return arena[f"work.{vector}"][:: size.lanes][: size.n]


def _guard(plan: SolvePlan, index: int) -> str:
    declared = index < len(plan.system.equations.events)
    return f"event {index}" if declared else "a switch in the model's equations"


def _undefined(plan: SolvePlan, arena: Arena[SolverState]) -> str:
    progress = arena.state.progress
    y, rate = _values(arena, "y"), _values(arena, "rate")
    own, others = np.split(np.isfinite(rate), [plan.system.own])
    if progress.culprit or (own.all() and not others.all()):
        return (
            "the derivatives become infinite or undefined there, as those of a root do at zero. "
            "Move the parameters off that point, or smooth the model there"
        )
    if plan.options.dt and progress.steps and np.abs(y).max() > 1e10:
        return "the solution overflows. It may blow up, or dt may be too long to be stable"
    which = np.flatnonzero(~np.isfinite(rate))
    at_start = len(which) and not progress.steps
    where = f"for state {which[0]}" if at_start else "just beyond that point"
    cause = f"the right-hand side is NaN or infinite {where}"
    if plan.failures:
        return f"{cause}. On some paths the model raises: {'; '.join(plan.failures)}"
    return (
        f"{cause}. Look for a parameter that is NaN, a division by zero, a root or logarithm of a "
        "negative number, or a table that is read past its end"
    )


def _algebraic(plan: SolvePlan, arena: Arena[SolverState]) -> str | None:
    """The algebraic equations that stopped the solve, if any did."""
    system, progress = plan.system, arena.state.progress
    if system.algebra is None or progress.status not in (codes.UNDEFINED, codes.STALLED):
        return None
    p, h = arena["model.p"][: system.size], arena.state.step.h if progress.steps else 0.0
    x, rate = _values(arena, "y"), _values(arena, "rate")
    failed, when = system.algebra.last_failure(p)
    if abs(when - progress.t) > 2 * abs(h) + 1e-9 * abs(progress.t):
        failed = None
    # A Newton step, which the first derivative brings, is not finite where g_z is singular.
    observe = system.function(codes.OBSERVE, order=int(failed is None))
    (here,) = observe(progress.t, x, p)
    with np.errstate(all="ignore"):
        beyond = observe(progress.t + h, x + h * rate, p)[0] if np.isfinite(rate).all() else here
    limit = 1e8 * (1 + np.abs(x).max()) if progress.status == codes.STALLED else np.inf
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
        if not (np.abs([here[z], beyond[z]]) < limit).all() and not plan.failures:
            return (
                f"the system {block} is singular or undefined there. Look for an equation that "
                "repeats others, a coefficient that is zero, or a value that is NaN"
            )
    return None


def _first_order_only(plan: SolvePlan, arena: Arena[SolverState]) -> str:
    guard = plan.system.guards[arena.state.progress.culprit]
    place = "the model's slope is unbounded, as where a square-root flow starts or runs dry"
    if arena.state.events.motion or arena.state.progress.status == codes.ZENO:
        place = "the solution starts to slide along a switch, or its events accumulate"
    elif guard.kind == codes.COMPARISON and guard.terminal:
        place = "the model jumps where a divisor is zero, as arctan(y / x) does at x = 0"
    return (
        f"{place}, and second derivatives are not available through that. Take differences of the "
        "gradient instead"
    )


def _exhausted(plan: SolvePlan) -> str:
    options = plan.options
    stiff = not (plan.methods[-1].traits.stiff or options.dt)
    hint = 'If the problem is stiff, use method="auto"; otherwise raise' if stiff else "Raise"
    hidden = "A jump in opaque code, or in v / norm(v), makes it chatter: smooth it, or use np.sign"
    return f"it took max_steps={options.max_steps} steps. {hint} max_steps or loosen rtol. {hidden}"


def outcome(plan: SolvePlan, arena: Arena[SolverState]) -> str:
    progress = arena.state.progress
    if progress.status == codes.FINISHED:
        return "The solver successfully reached the end of the integration interval."
    if progress.status == codes.TERMINATED:
        return "A termination event occurred."
    culprit = _guard(plan, progress.culprit)
    causes = {
        codes.UNDEFINED: lambda: _undefined(plan, arena),
        codes.STALLED: lambda: (
            "the step shrank to the size of rounding, so the solution blows up or is singular "
            "there. Check the model's signs and parameters, or end the span earlier"
        ),
        codes.EXHAUSTED: lambda: _exhausted(plan),
        codes.ZENO: lambda: (
            f"{culprit} happens ever more often, and its times accumulate there (Zeno behaviour). "
            "An ODE's bounce comes to rest if it has no `when` or `terminal`, and its reset only "
            "turns back part of the speed. Else add a mode that rests, or end the span earlier"
        ),
        codes.CYCLING: lambda: (
            f"{culprit} keeps setting off others, and they it, without time passing. "
            "Give the modes conditions that exclude each other, or some hysteresis"
        ),
        codes.NAN_GUARD: lambda: (
            f"the guard or the condition of {culprit} is NaN there, or just beyond. Look for a "
            "threshold that is NaN, or a root or logarithm of a negative number"
        ),
        codes.FIRST_ORDER_ONLY: lambda: _first_order_only(plan, arena),
        codes.HIDDEN_JUMP: lambda: (
            "a smooth formula jumps there within rounding, as v / np.linalg.norm(v) does at v = 0, "
            "and the derivatives would miss that. Write it with np.sign or np.where, or widen it"
        ),
        codes.SLIDES_TWICE: lambda: (
            "the solution would slide along several switches at once, and that motion is not "
            "unique: their jumps do not add up, as in a product of signs, or they undo each other"
            + ", or enter nonlinear algebraic equations" * bool(len(plan.system.guessed))
            + ". Smooth all but one, as with np.tanh(v / eps) for np.sign(v)"
        ),
    }
    cause = _algebraic(plan, arena) or causes[progress.status]()
    if progress.status == codes.ZENO and plan.system.equations.own:
        cause = _first_order_only(plan, arena)
    state = _values(arena, "y")[: plan.system.own]
    y = np.array2string(state, 10**4, precision=6, threshold=12, separator=", ")
    return f"The solve failed at t = {progress.t:.9g}, in the state y = {y}: {cause}."


def doubts(plan: SolvePlan, arena: Arena[SolverState]) -> list[str]:
    texts = {
        codes.GRAZING: "{0} is grazing at t = {t:.9g}: its guard only just reaches zero, so a tiny "
        "change may add or remove the event, and the derivative may not be valid.",
        codes.SIMULTANEOUS: "{0} and {1} are simultaneous at t = {t:.9g} and do not commute: the "
        "result depends on which comes first, so the derivative is undefined. That of list order "
        "is given.",
    }
    guards = (arena[f"events.doubt_{name}"].view(np.int64) for name in ("guard", "other"))
    found = zip(texts.items(), arena["events.doubt_time"], *guards, strict=True)
    return [
        text.format(
            _guard(plan, first), "its next time" if first == second else _guard(plan, second), t=t
        )
        for (reason, text), t, first, second in found
        if arena.state.events.doubted & (1 << reason)
        # Its probes part all the times of an event, so that both modes find the same mesh.
        and not (plan.options.trapezoidal and reason == codes.SIMULTANEOUS and first == second)
    ]
