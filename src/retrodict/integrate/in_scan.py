"""A solve inside the step of `rd.scan`, whose start, times and arguments are symbolic.

Nothing is solved while the step is traced. So whatever an ordinary solve finds out from its numbers
is either computed in the graph or checked at each step, and its results have fixed shapes.
"""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..graph.function import define
from ..graph.graph import CONSTANT, SYMBOLIC, Indices
from ..graph.operations import FROZEN, times
from ..trace.array import Traced, asarray, has_traced, lift, stretching
from ..trace.elastic import Elastic, Length
from ..trace.library.elementwise import apply
from ..trace.symbolic.branches import fail_unless
from ..trace.tape import Tape, active, refuse
from ..transforms.control_flow.body import Body
from ..transforms.control_flow.loop import Loop
from ..transforms.control_flow.step import in_step, nested_model
from ..transforms.opaque import example_values
from .driver.options import Options
from .driver.plan import SolvePlan
from .model.tracing import UserModel, in_order, trace_system
from .native import codes
from .native.formulas import COINCIDENT
from .problem import OPEN_END, checked_span, delayed, pose, real_vector, with_memory
from .result import OdeResult
from .sensitivity.nodes import OdeSolve

MAX_EVENTS = 16  # Those that a step can look up, of one solve.


def solution(
    model: UserModel,
    t_span: ArrayLike,
    start: np.ndarray | Traced,
    options: Options,
    t_eval: ArrayLike | None,
    dense_output: bool = False,
    with_events: bool = False,
) -> OdeResult:
    """The result of a solve, inside a scan's step or anywhere else."""
    if (tape := active()) is None or not in_step(tape):
        return pose(model, t_span, start, options).result(t_eval, dense_output, with_events)
    if dense_output or options.blend:
        raise refuse("a solve in a step of rd.scan has no dense output or blend", "Pass t_eval")
    span = lift(checked_span(t_span))
    wanted = span[:1] if t_eval is None else lift(real_vector("t_eval", t_eval))
    t0, t1 = example_values(tape.graph, span.slots)
    direction = -1.0 if t1 < t0 else 1.0  # At the first step.
    order = np.arange(len(wanted)) if wanted.level == SYMBOLIC else in_order(wanted, direction)
    valid = _checked_times(model, span, wanted[order], direction)

    clock, delay = (
        np.concatenate([span[:1], wanted[order], np.clip(span[1:], -OPEN_END, OPEN_END)]),
        0.0,
    )
    if options.dt and span[0].level > CONSTANT:  # Fixed steps move with the start.
        model = delayed(model, delay := span[0] - apply(FROZEN, span[0]))
    y0 = example_values(tape.graph, lift(start).slots)
    with nested_model(tape):
        system, parameters, failures, writing = trace_system(tape, model, t0, y0, direction, True)
    if writing:
        raise refuse("a reset in a step of rd.scan writes to a log", "Read t_events instead")
    tape.rtols.append(options.rtol)
    tape.jumps |= any(e.reset and (e.times is None or has_traced(e.times)) for e in model.events)
    rows = len(model.events) if all(e.terminal == 1 for e in model.events) else MAX_EVENTS
    plan = SolvePlan(system, options, len(wanted) + 1, rows * with_events, failures)
    rest = with_memory(system, lift(start).slots, parameters)
    plan = plan.at_start(t0, example_values(tape.graph, rest))
    inputs = np.append(lift(clock - delay).slots, rest)
    outputs = Traced(tape, _solved(tape, plan, valid, inputs))

    size, summary = system.observed, outputs[-codes.SUMMARY :]
    states = outputs[: plan.samples * size].reshape(-1, size)
    table = outputs[states.size + 1 : -codes.SUMMARY].reshape(-1, 2 + 2 * size)
    if t_eval is None:
        length, ends = _Unknown(tape, 0), lift([span[0], outputs[states.size] + delay]).slots
        t, y = (stretching(Elastic(length, x, x, x.ndim - 1)) for x in (ends, states.slots.T))
    else:
        t, y = +wanted, states[order.argsort()].T
        if any(event.terminal for event in model.events):
            cause = "an event ends the solve before the last of t_eval. Leave that out"
            fail_unless(summary[codes.REACHED] == len(wanted), f"{cause}, and read sol.y[:, -1].")

    def count(index: int) -> Traced:
        return Traced(tape, summary[index].slots, "i")

    def by_event(column: Traced) -> list[_Occurrences] | None:
        total, events = count(codes.EVENT_COUNT), range(len(model.events))
        found = [_Occurrences(column, table[:, 0], i, total) for i in events]
        return found if with_events else None

    return OdeResult(
        message="The solve succeeded.",  # Or else the scan raises.
        success=True,
        status=(summary[codes.STATUS] == codes.TERMINATED).astype(int),
        t=t,
        y=y,
        sol=None,
        t_events=by_event(table[:, 1] + delay),
        y_events=by_event(table[:, 2 : 2 + size]),
        nfev=count(codes.NFEV),
        njev=count(codes.NJEV),
        nlu=count(codes.NJEV),
        nsteps=count(codes.STEP_COUNT),
    )


def _checked_times(model: UserModel, span: Traced, samples: Traced, direction: float) -> Traced:
    """Fail any step whose times cannot be solved for, and say whether they can."""
    (t0, t1), open_ended = span, any(event.terminal for event in model.events)
    finite = (abs(t0) < np.inf) & ((t1 == t1) if open_ended else (abs(t1) < np.inf))
    conditions = [(finite, "t_span must be finite, unless an event ends the solve.")]
    if len(samples):
        sign = np.where(t1 < t0, -1.0, 1.0)
        inside = (sign * (samples[0] - t0) >= -COINCIDENT * abs(t0)) & (
            sign * (t1 - samples[-1]) >= -COINCIDENT * abs(t1)
        )
        ordered = inside & np.all(sign * np.diff(samples) >= 0)
        conditions.append((ordered, "the times to sample must be in order, and inside t_span."))
    for i, event in enumerate(model.events):
        if event.times is not None:
            forward = direction * (t1 - t0) >= 0
            conditions += [
                (forward, "solves with timed events must all run in the same direction."),
                (lift(~np.isnan(asarray(event.times)).any()), f"a time of event {i} is NaN."),
            ]
    for holds, cause in conditions:
        fail_unless(holds, cause)
    return lift([holds for holds, _ in conditions]).all()


def _solved(tape: Tape, plan: SolvePlan, valid: Traced, inputs: Indices) -> Indices:
    """The outputs of a plan, from a loop of one step, which is skipped off this path."""
    assert tape.paths is not None
    function = define(lambda graph, none, p, _: [none, OdeSolve(plan)(graph, p)], 0, len(inputs), 0)
    enabled = times(tape.graph, tape.paths.condition(), valid.slots)
    return Loop(Body(function, []), 1)(tape.graph, enabled, inputs)


class _Unknown(Length):
    """The number of a solver's own steps."""

    def hold(self) -> NoReturn:
        raise refuse(
            "the number of a solver's own steps differs from one step of rd.scan to the next",
            "Pass t_eval, or read only the ends, as in sol.y[:, -1]",
        )


class _Occurrences:
    """The times or the states of one event, whose number differs from step to step.

    Args:
        column: Has a row for each of the first events of the solve.
        which: For each row, the index of its event.
        total: The number of all events, which may be more or fewer than the rows.
    """

    def __init__(self, column: Traced, which: Traced, index: int, total: Traced) -> None:
        self._column, self._index, self._complete = column, index, total <= len(which)
        self._mine = (which == index) & (np.arange(len(which)) < total)

    def _count(self) -> Traced:
        cause = f"a step of rd.scan can count no more than {MAX_EVENTS} events of one solve."
        fail_unless(self._complete, cause)
        return self._mine.sum()

    @property
    def size(self) -> Traced:
        return self._count() * self._column[0].size

    def __getitem__(self, key: Any) -> Traced:
        k, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(k, slice) or np.ndim(k):
            self.__len__()
        hit = self._mine & (np.cumsum(self._mine) == 1 + (k if k >= 0 else self._count() + k))
        cause = f"event {self._index} has not happened that often, among the first {MAX_EVENTS}."
        fail_unless(hit.any(), cause)
        return np.where(hit, self._column.T, 0.0).T.sum(axis=0)[*rest]

    def __len__(self, *_: object, **options: object) -> NoReturn:
        raise refuse(
            "the number of events differs from one step of rd.scan to the next",
            "Read their .size, or one of them, as in sol.t_events[0][0]",
        )

    __iter__ = __array__ = __len__
