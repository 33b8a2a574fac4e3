"""A result in words and rows, for the terminal and for the report."""

import math
from typing import NamedTuple

import numpy as np

from ..estimation.covariance import correlation
from ..inference.estimate import Estimate
from ..model.unknowns import elements

MOST_CORRELATED = 40  # Parameters whose correlations are shown.
_STRONG = 0.95


class SummaryRow(NamedTuple):
    name: str
    value: str
    error: str
    note: str


def rows(result: Estimate) -> list[SummaryRow]:
    fixed, on_bound, found = set(result.fixed), set(result.at_bound), []
    pairs = zip(elements(result.params), elements(result.stderr), strict=True)
    for (name, label, value), (*_, error) in pairs:
        cells = "-", "not determined" if error > 0 else ""
        if name in fixed or label in fixed:
            cells = "-", "fixed"
        elif label in on_bound:
            cells = "-", "on its bound"
        elif math.isfinite(error):
            share = float(error) / abs(float(value)) if value else math.inf
            cells = f"{error:.4g}", f"({share:.1%})" if share < 10 else ""
        found.append(SummaryRow(label, f"{value:.7g}", *cells))
    return found


def correlations(result: Estimate) -> tuple[list[str], np.ndarray]:
    """The names and correlations of all parameters or, if there are many, the shared and first."""
    if len(result.names) <= MOST_CORRELATED:
        return result.names, result.correlation
    first = {
        k: dict(list(v.items())[:3]) if type(v) is dict else v for k, v in result.params.items()
    }
    wanted = {label for _, label, _ in elements(first)}
    chosen = [i for i, name in enumerate(result.names) if name in wanted][:MOST_CORRELATED]
    matrix = result._covariance().part(chosen).matrix()
    return [result.names[i] for i in chosen], correlation(matrix)


def facts(result: Estimate) -> list[str]:
    """The quality of the fit and of its search, as sentences."""
    what = "SSE" if result.sigma is None else "Weighted SSE"
    what += " of logarithms" * (result.noise == "lognormal")
    groups = "" if result.groups is None else f" in {_count(len(result.groups), 'group')}"
    lines = [
        f"{what} {result.sse:.7g} from {_count(len(result.residuals), 'observation')}{groups}, "
        f"{_count(result.dof, 'degree')} of freedom.",
        f"Negative log-likelihood {result.nll:.7g}, AIC {result.aic:.6g}, BIC {result.bic:.6g}.",
        f"{'Converged' if result.success else 'NOT converged'} after "
        f"{_count(result.nfev, 'evaluation')}.",
    ]
    if len(result.starts) > 1:
        failed = np.count_nonzero(result.starts == np.inf)
        lines.append(
            f"{result.agreeing} of {len(result.starts)} starts agree on this minimum"
            + (f", and the model failed at {failed}." if failed else ".")
        )
    return lines


def text(result: Estimate) -> str:
    table = [SummaryRow("parameter", "value", "std. error", ""), *rows(result)]
    a, b, c = (max(len(row[i]) for row in table) for i in range(3))
    lines = [f"{n:<{a}}  {v:>{b}}  {e:>{c}}  {note}".rstrip() for n, v, e, note in table]
    lines += ["", *facts(result)]
    names, matrix = correlations(result)
    pairs = sorted(
        np.argwhere(np.triu(abs(matrix) > _STRONG, 1)).tolist(), key=lambda ij: -abs(matrix[*ij])
    )
    if pairs:
        shown = [f"{names[i]} with {names[j]} ({matrix[i, j]:.3f})" for i, j in pairs[:3]]
        more = f", and {len(pairs) - 3} more" if pairs[3:] else ""
        lines.append(f"Strongly correlated: {', '.join(shown)}{more}.")
    return "\n".join(lines + [f"Warning: {warning}" for warning in result.warnings])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
