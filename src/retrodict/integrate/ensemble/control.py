"""Step size control across SIMD lanes: without branches, so that each lane decides for itself.

The rules are those of `native/formulas.py`, evaluated on terms, for a step in which nothing
happens. The error counts a member's derivatives as further states, without averaging over them.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from ...graph.function import define, extract
from ...graph.graph import Graph, Indices, Slots
from ...graph.operations import ABS, EQ, LE, LT, MAX, SELECT, Term
from ...kernels.entrywise import InScalars, entrywise
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.native.on_terms import on_terms
from ...kernels.unrolled import Port
from ..methods.method import Method
from ..methods.step_kernels import row
from ..native import formulas
from ..native.records import Norms
from .native.records import SAMPLED, TAKEN, TROUBLE, LaneScalars, LaneSettings

# By the names of the fields of `LaneScalars`, `Norms` and `LaneSettings`; and "radius".
Terms = Mapping[str, Term]


def _aim(x: Terms) -> Terms:
    """Where the next step starts and ends."""
    t, span = SELECT(x["verdict"], x["t_new"], x["t"]), (x["direction"], x["start"], x["end"])
    t_new = on_terms(formulas.step_end, t, x["h_next"], x["max_step"], *span)
    return {"t": t, "t_new": t_new, "h": t_new - t}


def _judge(methods: tuple[Method, ...], index: int, x: Terms) -> Terms:
    """The verdict on a step, and the size of the next. Lanes of another method keep theirs."""
    method, stability = methods[index], methods[0].traits.stability
    h, t_new = ABS(x["h"]), x["t_new"]
    errors = x["error"], x["rough_error"], x["defect"]
    error = on_terms(formulas.combined_error, *errors) * (1 / x["states"])
    growth = on_terms(formulas.growth, error, 1 / (method.error_order + 1), x["rejected"])
    if method.traits.stiff:
        other = on_terms(formulas.favours_explicit, h, x["radius"], stability, x["stiff_cost"])
    else:
        left, gaps = x["direction"] * (x["end"] - x["t"]), (x["rate_gap"], x["state_gap"])
        other = on_terms(formulas.favours_stiff, h, left, *gaps, stability, x["worthwhile"])
    streak = on_terms(formulas.next_streak, x["streak"], other * x["switching"])

    usual = (  # Whatever comes near a failure or a change of method is the single solver's.
        LT(sum(errors, x["size"]), np.inf)
        * LT(x["steps"], x["max_steps"])
        * (1 - on_terms(formulas.changes_method, streak, x["patience"]))
        * LT(16 * on_terms(formulas.shortest_step, t_new), h)
    )
    due = on_terms(formulas.is_due, x["due"], t_new, x["direction"], x["start"])
    kind = SELECT(MAX(EQ(t_new, x["end"]), due), SAMPLED, TAKEN)
    taken, mine = LE(error, 1), EQ(x["method"], index)
    return {
        "verdict": mine * SELECT(usual, taken * kind, TROUBLE),
        "h_next": SELECT(mine, h * growth, x["h_next"]),
        "rejected": SELECT(mine, 1 - taken, x["rejected"]),
        "steps": x["steps"] + mine,
        "streak": SELECT(mine * usual * taken, streak, x["streak"]),
    }


def _kernel(rule: Callable[[Terms], Terms], width: int) -> Kernel:
    """A kernel of (scalars, norms, settings, radius), which changes the first in place."""
    graph, names = Graph(), [LaneScalars.kinds, Norms.kinds, LaneSettings.kinds, ["radius"]]
    inputs = [graph.symbols(len(fields)) for fields in names]
    terms = [Term(graph, slot) for slot in np.concatenate(inputs).tolist()]
    changes = rule(dict(zip([name for fields in names for name in fields], terms, strict=True)))
    function, _ = extract(graph, inputs, [term.slots for term in changes.values()])
    ports = [Port(1, 0, width, True), Port(2, 0, width, True), Port(3), Port(4, 0, width, True)]
    ports += [Port(1, LaneScalars.word_of(name) * width, 1, True) for name in changes]
    return across_lanes(function, ports, width)


@cache
def aim_kernel(width: int) -> Kernel:
    return _kernel(_aim, width)


@cache
def judge_kernel(methods: tuple[Method, ...], index: int, width: int) -> Kernel:
    return _kernel(partial(_judge, methods, index), width)


@cache
def commit_kernel(width: int) -> Kernel:
    """Moves the lanes whose step was taken to its end."""

    def body(graph: Graph, *inputs: Indices) -> list[Slots]:
        verdict, y, rate, y_new, rate_new = (Term(graph, slots.item()) for slots in inputs)
        return [SELECT(verdict, y_new, y).slots, SELECT(verdict, rate_new, rate).slots]

    vectors = map(row, ("y", "rate", "y_new", "rate_new", "y", "rate"))
    places = [InScalars(LaneScalars.word_of("verdict")), *vectors]
    return entrywise(define(body, *[1] * 5), places, width, 0, apart=True)[0]
