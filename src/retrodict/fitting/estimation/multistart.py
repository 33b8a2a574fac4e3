"""Multistart: searches from many seeded starts, whose results do not depend on where they run."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import SolveError
from ...graph.graph import Floats
from ...optimize.least_squares.levenberg_marquardt import Solution, Status
from ...optimize.least_squares.schur import RANK_TOLERANCE
from ...runtime.parallel import in_order, serial_blas
from ...transforms.trials import REJECTED, held_warnings
from ..model.problem import Problem
from ..model.replay import WORTH_THREADS
from ..model.unknowns import Unknowns
from .local_search import BadStart, LocalSearch

MOST_STARTS = 100_000
_FACTORS = (3.0, 3.0, 10.0)  # By turns, how far a start may lie from the user's.
_SAME = 1e-5  # Costs that differ by this share of the sum of squares are one minimum.


class Outcome(NamedTuple):
    """Where one start ended. One that failed at once has an infinite cost."""

    x: Floats
    cost: float = np.inf
    tolerance: float = 0.0  # Of the cost.
    status: Status = "stalled"
    steps: int = 0
    evaluations: int = 1
    given_up: tuple[int, ...] = ()
    failure: str | None = None
    threads_help: bool = False
    rank_tolerance: float = RANK_TOLERANCE


def draw(unknowns: Unknowns, count: int, seed: int) -> Floats:
    """The user's start, and a Latin hypercube of others, in the optimiser's coordinates.

    All groups share a draw: were each drawn alone, some group would nearly always start badly.
    """
    rng, (lower, upper) = np.random.default_rng(seed), unknowns.bounds
    x, width = unknowns.coordinates(unknowns.start), unknowns.index.shape[1]
    if count == 1:
        return x[None]
    strata = rng.permuted(np.tile(np.arange(count - 1), (width, 1)), axis=1).T
    u = np.empty((count - 1, len(x)))
    u[:, unknowns.index] = ((strata + rng.random(strata.shape)) / (count - 1))[:, None]
    reach = np.log(np.resize(_FACTORS, count - 1))[:, None]

    # A value moves by a factor; one that is a logarithm, or zero, by the logarithm of that.
    added = unknowns.log | (x == 0)
    ends = [np.where(added, x + sign * reach, x * np.exp(sign * reach)) for sign in (-1, 1)]
    low, high = np.maximum(np.minimum(*ends), lower), np.minimum(np.maximum(*ends), upper)
    across = np.isfinite(upper - lower) & (np.arange(count - 1) % 2 == 1)[:, None]
    low, high = np.where(across, lower, low), np.where(across, upper, high)
    starts = np.where(added | across, low + u * (high - low), low * np.abs(high / low) ** u)

    stay = unknowns.held | unknowns.of_noise
    return np.vstack([x, np.where(stay, x, np.clip(starts, lower, upper))])


def _from(problem: Problem, unknowns: Unknowns, numbered: tuple[int, Floats]) -> Outcome:
    """One search, with traces of its own, so that no other can change how it rounds."""
    number, x = numbered
    with held_warnings() as held, serial_blas():
        search = LocalSearch(problem, unknowns, held)
        try:
            search.at_start(x)
        except REJECTED as error:
            # Any other error at the user's own start is a mistake in the model or the table.
            if not number and not isinstance(error, SolveError | BadStart | ArithmeticError):
                raise
            return Outcome(x)
        return outcome(search, search.descend(x))


def outcome(search: LocalSearch, found: Solution) -> Outcome:
    failure, replay = search.recent_failure(), search.replay
    return Outcome(
        search.completed(found.x),
        found.at.cost,
        _SAME * found.at.r.dot(found.at.r) + found.at.noise,
        found.status,
        found.steps,
        found.evaluations,
        found.given_up,
        failure,
        not replay.opaque and replay.seconds * len(search.problem.parts) > WORTH_THREADS / 5,
        search.tolerance,
    )


def _all(task: Callable[[Any], Outcome], starts: Floats, client: Any) -> Iterator[Outcome]:
    numbered = enumerate(starts)
    if client is None:  # The first searches show whether threads are safe, and worth having.
        for item in numbered:
            yield (ended := task(item))
            if ended.threads_help:
                break
    with closing(in_order(task, numbered, client)) as outcomes:
        yield from outcomes


def search_all(
    problem: Problem,
    unknowns: Unknowns,
    starts: Floats,
    client: Any,
    report: Callable[[int, float], None],
) -> list[Outcome]:
    """The outcome of each start. `report` is told how many are done, and the least cost."""
    outcomes, least = [], np.inf
    report(0, least)
    for ended in _all(partial(_from, problem, unknowns), starts, client):
        outcomes.append(ended)
        report(len(outcomes), least := min(least, ended.cost))
    return outcomes


def agreeing(outcomes: list[Outcome]) -> list[Outcome]:
    """Those that reach the least cost. The first of them to have converged comes first."""
    best = min(outcomes, key=lambda ended: ended.cost)
    same = [ended for ended in outcomes if ended.cost <= best.cost + best.tolerance]
    close = best.cost + 1e-3 * best.tolerance
    return sorted(same, key=lambda ended: (ended.status != "converged", ended.cost > close))
