"""Step size control across SIMD lanes: without branches, so that each lane decides for itself.

The rules are those of `native/formulas.py`, evaluated on terms, for a step in which nothing
happens. The error counts a member's derivatives as further states, without averaging over them.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from ...graph.function import define, extract
from ...graph.graph import Graph, Indices, Slots
from ...graph.operations import ABS, EQ, LE, LT, MAX, MIN, SELECT, Term
from ...graph.structure import sum_last
from ...kernels.entrywise import InScalars, entrywise
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.native.on_terms import on_terms
from ...kernels.unrolled import Port
from ..methods.method import Method
from ..methods.step_kernels import row
from ..native import formulas
from ..native.layout import FIRST_VECTOR
from ..native.records import Norms
from .native.records import SAMPLED, TAKEN, TROUBLE, LaneDirections, LaneScalars, LaneSettings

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
    if method.traits.stiff:
        other = on_terms(formulas.favours_explicit, h, x["radius"], stability, x["stiff_cost"])
    else:
        left, gaps = x["direction"] * (x["end"] - x["t"]), (x["rate_gap"], x["state_gap"])
        other = on_terms(formulas.favours_stiff, h, left, *gaps, stability, x["worthwhile"])
        stable = on_terms(formulas.stable_step, *gaps, stability)
        stable = SELECT(x["wary"] * LE(error, 1), stable, np.inf)
        error = on_terms(formulas.with_instability, error, h, stable)
    growth = on_terms(formulas.growth, error, 1 / (method.error_order + 1), x["rejected"])
    h_next = h * growth if method.traits.stiff else MIN(h * growth, MAX(stable, 0.2 * h))
    streak = on_terms(formulas.next_streak, x["streak"], other * x["switching"])

    taken, mine = LE(error, 1), EQ(x["method"], index)
    usual = (  # What comes near a failure, a change of method or a review is the single solver's.
        LT(sum(errors, x["size"]), np.inf)
        * LT(x["steps"], x["max_steps"])
        * (1 - on_terms(formulas.changes_method, streak, x["patience"]))
        * (1 - on_terms(formulas.is_short, h, t_new))
        * LT(x["steps"] + 1, x["review_at"])
        * MAX(taken, 1 - x["rejected"])
    )
    due = on_terms(formulas.is_due, x["due"], t_new, x["direction"], x["start"])
    kind = SELECT(MAX(EQ(t_new, x["end"]), due), SAMPLED, TAKEN)
    return {
        "verdict": mine * SELECT(usual, taken * kind, TROUBLE),
        "h_next": SELECT(mine, h_next, x["h_next"]),
        "rejected": SELECT(mine * usual, 1 - taken, x["rejected"]),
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
def follow_kernel(n: int, duals: int, unit_free: bool, width: int) -> Kernel:
    """A single solver's `follow_step`, on (scalars, settings, directions, vectors) in place.

    A given `atol` keeps the factors with which a member joined its lane.
    """
    graph, x, ports = Graph(), dict[str, Indices](), dict[str, Port]()
    for name, word in [(name, LaneScalars.word_of(name)) for name in ("h", "t_new", "verdict")]:
        x[name], ports[name] = graph.symbols(1), Port(1, word * width, width, True)
    for name in ("start", "rtol"):
        x[name], ports[name] = graph.symbols(1), Port(2, LaneSettings.word_of(name))
    for i, name in enumerate(LaneDirections.kinds):
        x[name], ports[name] = graph.symbols(duals), Port(3, i * duals * width, width, True)
    for name in ("y", "y_new", "relative", "tolerance", "base", "floor", "peak"):
        first = FIRST_VECTOR[name] * n * duals * width
        x[name], ports[name] = graph.symbols(n, duals), Port(4, first, width, True)

    def term(name: str, *index: int | slice) -> Term:
        return Term(graph, x[name][index])

    def total(sizes: Term) -> Term:
        return Term(graph, sum_last(graph, sizes.slots.T))

    every, value, sizes = slice(None), slice(1), ABS(term("y_new"))
    states = Term(graph, sizes.slots[:, :1])
    per_size = on_terms(formulas.per_size, total(states))
    share = total(sizes) * per_size
    new = {"exposure": term("exposure") + share * ABS(term("h"))}
    per_time = 1 / ABS(term("t_new") - term("start"))
    usual = MAX(term("atol_factor"), new["exposure"] * per_time)
    new["relative"] = term("rtol") * on_terms(formulas.strictness, share, usual, term("rtol"))
    if unit_free:
        share = total(SELECT(states, sizes, 0)) * per_size
        step = term("y", every, value), term("y_new", every, value)
        seeds = term("atol_factor"), term("atol_ceiling"), new["exposure"]
        new["base"] = new["relative"] * on_terms(formulas.lent_size, *step, share, *seeds)
        new["tolerance"] = new["base"] + term("floor")
    outputs = {name: SELECT(term("verdict"), new[name], term(name)).slots for name in new}
    for name, slots in outputs.items():
        slots[..., 0] = x[name][..., 0]  # Those of the values stay.
    if unit_free:
        outputs["peak"] = MAX(term("peak"), SELECT(term("verdict"), sizes, 0)).slots
    outputs = outputs if duals > 1 else {"peak": outputs["peak"]}
    function, _ = extract(graph, [*x.values()], [*outputs.values()])
    return across_lanes(function, [*ports.values(), *map(ports.__getitem__, outputs)], width)


@cache
def commit_kernel(width: int) -> Kernel:
    """Moves the lanes whose step was taken to its end."""

    def body(graph: Graph, *inputs: Indices) -> list[Slots]:
        verdict, y, rate, y_new, rate_new = (Term(graph, slots.item()) for slots in inputs)
        return [SELECT(verdict, y_new, y).slots, SELECT(verdict, rate_new, rate).slots]

    vectors = map(row, ("y", "rate", "y_new", "rate_new", "y", "rate"))
    places = [InScalars(LaneScalars.word_of("verdict")), *vectors]
    return entrywise(define(body, *[1] * 5), places, width, 0, apart=True)[0]
