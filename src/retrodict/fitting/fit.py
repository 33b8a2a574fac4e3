"""Fitting a model to a table of measurements."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import DataError, listing
from ..graph.graph import Floats
from ..optimize.least_squares.levenberg_marquardt import rounding
from ..optimize.least_squares.linearisation import Linearisation
from ..optimize.least_squares.schur import column_norms, rescaled
from ..optimize.param import Param
from ..runtime.memory import check_memory, within_memory
from ..runtime.parallel import check_client
from ..runtime.progress import Choice, Progress
from ..transforms.trials import held_warnings
from .estimation import multistart
from .estimation.local_search import LocalSearch, explain_start
from .estimation.multistart import Outcome
from .estimation.uncertainty import uncertainty
from .inference import diagnosis
from .inference.small_sample import SmallSample, small_sample
from .model.noise import FIT, FUNCTION, Noise
from .model.problem import Problem
from .model.signature import Signature
from .model.unknowns import Unknowns
from .result import FitResult


@within_memory
def fit(
    model: Callable[..., Any],
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    y: str | None = None,
    group: str | None = None,
    noise: str = "normal",
    sigma: Any = None,
    starts: int = 1,
    seed: int = 0,
    client: Any = None,
    progress: Choice = "auto",
) -> FitResult:
    """Fit a model's parameters to measurements, by maximum likelihood on exact Jacobians.

    Args:
        model: A function. Its arguments with a number, an array or a `Param` as default are
            parameters, and those with no default are columns of `data`. It returns a dict of
            predictions by column, or one array.
        data: The path of a CSV, TSV or xlsx file, a DataFrame, or a dict of columns. An empty
            cell in a predicted column is a missing value.
        start: Starts by name, in place of the defaults. With `group`, one may be a dict by group.
        fixed: Values by name at which to hold parameters, likewise.
        columns: Headers by name, for inputs and outputs that the table calls something else.
        y: The column to compare a single array with; by default, the only one left.
        group: A column that parts the rows into experiments. The model gets one's rows at a time.
        noise: "normal", or "lognormal" to compare logarithms.
        sigma: The measurements' standard deviation: a number, an array, a column's name, "fit", a
            function of the prediction whose own parameters are fitted, or a dict of those by
            column. Without it, errors are estimated from the residuals.
        starts: How many searches to run: one from the given start, and the rest from random ones.
        seed: Decides those.
        client: A Dask client on which to run the searches.
        progress: Whether to show progress on standard error; "auto" does so for a long fit.

    Raises:
        DataError: If the arguments, the table or the model's output cannot be used.
        SolveError: If a solve fails at every start. At other points the step is only rejected.
    """
    _check_starts(starts, seed)
    check_client(client)
    scatter = Noise(noise, sigma)
    quantity = "deviance" if scatter.fits or scatter.defaults else "SSE"
    total, unit = (None, "step") if starts == 1 else (starts, "start")
    display = Progress(progress, "Fitting", quantity, total, unit)
    signature = Signature(model, start, fixed, scatter.owns)
    problem = Problem(model, signature, data, columns, y, group, scatter)
    with display, held_warnings() as held:
        if scatter.fits:  # The outputs name those parameters.
            _bind(problem, Unknowns(signature, problem.keys))
        signature.add(scatter.defaults)
        unknowns = Unknowns(signature, problem.keys)
        _check_size(problem, unknowns, starts)
        search, x = LocalSearch(problem, unknowns, held), unknowns.coordinates(unknowns.start)
        if starts == 1 and client is None:
            found = search.descend(x, lambda cost: display.update(search.evaluations - 1, cost))
            outcomes, at = [multistart.outcome(search, found)], found.at
            same = outcomes
        else:
            points = multistart.draw(unknowns, starts, seed)
            outcomes = multistart.search_all(problem, unknowns, points, client, display.update)
            same = multistart.agreeing(outcomes)
        if len(outcomes) > 1 or client is not None or search.likelihood.scatters:
            at = search.at_start(same[0].x, whole=True)  # It raises if every start has failed.
        result, collapsed = _result(search, at, outcomes, same)
        if search.replay.left_traced_values:
            problem.bind(result.params)  # Leave the model the best plain values in their place.
    # A term of σ that enters as a square has no slope at zero, so only a bound lets it rest there.
    is_short = same[0].status != "converged" and problem.noise.has_functions
    if (collapsed or is_short) and (floors := _floors(signature)):
        options: dict[str, Any] = {"fixed": fixed, "columns": columns, "y": y, "group": group}
        options |= {"noise": noise, "sigma": sigma, "starts": starts, "seed": seed}
        start = {**(start or {}), **floors}
        bounded = fit(model, data, start=start, client=client, progress=progress, **options)
        if not collapsed:
            return bounded if bounded.success and bounded.nll < result.nll + 1e-6 else result
        result = bounded
        result.warnings.append(
            f"The fit kept {listing(floors)} from going negative. Otherwise sigma shrinks to zero "
            "at one measurement, and the likelihood has no maximum."
        )
    return result


def _floors(signature: Signature) -> dict[str, Param]:
    """The noise's parameters that start positive and have no lower bound, with one at zero."""
    return {
        name: Param(p.start, 0, p.upper, per_group=p.per_group)
        for name, p in signature.parameters.items()
        if name in signature.extra and name not in signature.by_group and p.vary and not p.log
        if np.all((p.start > 0) & (p.lower == -np.inf))
    }


def _check_starts(starts: Any, seed: Any) -> None:
    if not isinstance(starts, int | np.integer) or not 1 <= starts <= multistart.MOST_STARTS:
        raise DataError(
            f"`starts` must be a whole number from 1 to {multistart.MOST_STARTS:,}, not "
            f"{starts!r:.60}. To give the parameters' first values, use `start`."
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise DataError(f"`seed` must be a whole number from 0 up, not {seed!r:.60}.")


def _check_size(problem: Problem, unknowns: Unknowns, starts: int) -> None:
    """A search holds about four Jacobians, and eight matrices of one group's parameters."""
    count, width, rows = len(unknowns.names), unknowns.index.shape[1], problem.table.length
    what = f"A fit of {count:,} parameters to {rows:,} rows"
    what += f" from {starts:,} starts" * (starts > 1)
    size = 8 * (4 * rows * width + 8 * width**2 + 10 * starts * count)
    check_memory(size, what, "Use fewer of those, or rd.minimize, which needs no Jacobian")


def _bind(problem: Problem, unknowns: Unknowns) -> None:
    try:
        problem.bind(unknowns.by_name(unknowns.start))
    except Exception as error:
        explain_start(error, problem, unknowns, unknowns.coordinates(unknowns.start))
        raise


def _result(
    search: LocalSearch, at: Linearisation, outcomes: list[Outcome], same: list[Outcome]
) -> tuple[FitResult, bool]:
    """The result, and whether its σ has collapsed."""
    problem, unknowns, likelihood = search.problem, search.unknowns, search.likelihood
    best = same[0]
    values, J, sigma = unknowns.natural(best.x), at.J, search.sigma(best.x)
    blur = rounding(best.x, column_norms(J))
    if unknowns.any_log:
        J = rescaled(J, 1 / np.where(unknowns.log & (values > 1e-300), values, 1.0))
    r = at.r[: len(likelihood.observed)]
    sse, varied = float(r.dot(r)), ~unknowns.held
    on_bound = ((values == unknowns.lower) | (values == unknowns.upper)) & varied
    scaled_by, held = None if problem.noise.given else sse, on_bound | ~varied
    spread = uncertainty(J, len(r), scaled_by, unknowns.names, values, held, best.rank_tolerance)
    errors = np.where(varied, spread.covariance.errors(), 0.0)

    corrections = None
    if (noise := unknowns.of_noise & varied).any():
        # With a function, the formula can give under two degrees of freedom. In simulations that
        # makes intervals several times wider than their coverage needs.
        least = min(2, spread.dof + noise.sum()) if problem.noise.has_functions else 0
        C = spread.covariance.finite
        inside = _inside(search, best.x, J, noise & on_bound & (column_norms(J) == 0))
        corrections = small_sample(inside, C, len(r), likelihood.fitted, noise, least)
        corrections = SmallSample(*(values[varied] for values in corrections))

    collapse = diagnosis.collapsed(problem, likelihood, sigma, r)
    blurred = blur > 0.3 * math.sqrt(sse) and blur > 1e-3 * at.data_norm
    offset = diagnosis.offset(search, best, blurred, spread, held)
    warnings = collapse or [
        *offset,
        *diagnosis.unfinished(best, problem.groups),
        *diagnosis.too_large(likelihood, r, spread.dof),
        *diagnosis.poor(problem, likelihood.observed, sigma, r),
        *spread.warnings,
        *diagnosis.vague(unknowns, values, errors),
        *diagnosis.disagreement(unknowns, same, len(outcomes), errors),
        *search.warnings_at(best.x),
        *diagnosis.unmeasured(problem),
        *problem.table.notes,
    ]
    flat = _is_flat(problem, unknowns, J, spread.rank)
    if flat:
        warnings.insert(0, "The fit stalled: no parameter changes the predictions here.")

    sigmas = {
        str(o.name): o.sigma if o.formula is None else FUNCTION if o.formula.function else FIT
        for o in problem.outputs
    }
    result = FitResult(
        params=unknowns.by_name(values),
        stderr=unknowns.by_name(errors, fixed=0.0),
        names=[name for name, on in zip(unknowns.names, varied.tolist(), strict=True) if on],
        covariance=spread.covariance if varied.all() else spread.covariance.part(varied),
        residuals=r,
        sse=sse,
        nll=likelihood.nll(at.cost),
        dof=spread.dof,
        success=best.status == "converged" and not (flat or collapse or offset),
        warnings=warnings,
        fixed=unknowns.fixed(),
        at_bound=[unknowns.names[i] for i in np.flatnonzero(on_bound)],
        nfev=sum(outcome.evaluations for outcome in outcomes),
        columns=problem.columns,
        y=problem.y,
        sigma=sigmas if problem.noise.given else None,
        group=None if problem.groups is None else problem.groups.name,
        groups=problem.keys,
        noise=problem.noise.kind,
        noise_params=problem.signature.extra,
        starts=np.array([likelihood.nll(outcome.cost) for outcome in outcomes]),
        agreeing=len(same),
        lower=unknowns.lower[varied],
        upper=unknowns.upper[varied],
        log=unknowns.log[varied],
        _model=problem.model,
        _problem=problem,
        _small_sample=corrections,
    )
    return result, bool(collapse)


def _inside(search: LocalSearch, x: Floats, J: Any, flat: np.ndarray) -> Any:
    """J just inside the bounds on which these parameters have no slope, as b in √(a² + b² μ²).

    Their columns then show which σ they leave in doubt.
    """
    if not flat.any():
        return J
    unknowns = search.unknowns
    near = np.where(flat, x + 1e-6 * (unknowns.coordinates(unknowns.start) - x), x)
    scale = np.where(unknowns.log, np.maximum(unknowns.natural(near), 1e-300), 1.0)
    return rescaled(search.at_start(near, whole=True).J, 1 / scale)


def _is_flat(problem: Problem, unknowns: Unknowns, J: Any, rank: int) -> bool:
    """Whether the model has parameters to vary, and none has any effect."""
    if rank and not problem.signature.extra:
        return False
    own = ~unknowns.held & ~unknowns.of_noise
    return bool(own.any() and not column_norms(J)[own].any())
