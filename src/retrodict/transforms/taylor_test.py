"""The Taylor test: f(x + hv) − f(x) − h ∇f·v shrinks as h² only if the gradient is right."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, SolveError
from ..trace.python.adapt import adapt
from .derivatives import grad
from .trees import ravel

_STEPS = 0.05 * 0.5 ** np.arange(22)  # Relative to each argument.
_TOLERANCE = 1e-5  # Leaves room for solvers at their default tolerances.
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class GradientCheck:
    """The outcome of `check_grad`."""

    ok: bool
    order: float  # At which the remainder shrinks; infinite if f is linear to rounding.
    error: float  # Of the directional derivative against central differences, relative.
    steps: np.ndarray
    remainders: np.ndarray
    uncertainty: float = 0.0  # Of the differences themselves, on the scale of `error`.

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "passed" if self.ok else "FAILED"
        noisy = not self.ok and _TOLERANCE < self.error < 2 * self.uncertainty
        hint = (
            f"The differences are themselves uncertain by {self.uncertainty:.1e}, so the gradient "
            "may be right. If the function calls a solver, tighten its rtol and atol."
        )
        rows = zip(self.steps, self.remainders, strict=True)
        return "\n".join(
            [
                f"Taylor test {verdict}: order {self.order:.2f} (a right gradient gives 2 or "
                f"more), and {self.error:.1e} from central differences.",
                *[hint] * noisy,
                "      step   remainder",
                *[f"{step:10.2e}  {remainder:10.2e}" for step, remainder in rows],
            ]
        )


def check_grad(f: Callable[..., object], *primals: object) -> GradientCheck:
    """Test the derivatives of `f` for all its arguments, in both modes, against its values.

    The test takes one random direction, scaled by each argument's size, and for several results
    one random combination. Both are seeded.
    """
    x, unravel = ravel(primals, "the arguments to differentiate")
    if x.size == 0:
        raise DataError("check_grad needs the point to test at: rd.check_grad(f, x).")
    random = np.random.default_rng(0)

    def signs(size: int) -> np.ndarray:
        return random.uniform(0.5, 1.0, size) * random.choice([-1.0, 1.0], size)

    direction = signs(x.size) * np.where(x == 0, 1.0, np.abs(x))
    results = ravel(f(*primals))[0]
    weights = signs(results.size) if results.size > 1 else np.ones(results.size)

    def combined(point: np.ndarray) -> Any:
        return weights @ ravel(adapt(f)(*unravel(point, as_given=True)))[0]

    def along(h: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(combined(x + h * direction))
        except (SolveError, ValueError, ArithmeticError):  # Outside the function's domain.
            return np.nan

    slopes = [grad(combined, mode=mode)(x) * direction for mode in ("forward", "adjoint")]
    centre = float(weights @ results)
    above, below = (np.array([along(sign * h) for h in _STEPS]) - centre for sign in (1, -1))
    rounding = 8 * _EPSILON * float(np.abs(weights) @ np.abs(results))
    checks = [_judge(terms, above, below, rounding) for terms in slopes]
    return min(checks, key=lambda check: (check.ok, -check.error))


def _judge(
    terms: np.ndarray, above: np.ndarray, below: np.ndarray, rounding: float
) -> GradientCheck:
    slope = terms.sum()
    remainders = np.abs(above - _STEPS * slope)
    central = (above - below) / (2 * _STEPS)
    # Extrapolation (Richardson's) reaches the same accuracy with longer steps, so with less noise.
    central[1:] += np.diff(central) / 3
    # The best difference is the one that agrees most with its next two, noise considered. The
    # shortest steps show that noise, since they are too short to show the function's curvature.
    jitter = max(rounding, np.nanmax(np.abs(above + below)[-5:], initial=0))
    changes = np.abs(np.diff(central))
    doubt = np.maximum(changes[:-1], changes[1:]) + jitter / _STEPS[2:]
    if not (np.isfinite(slope) and np.isfinite(doubt).any()):
        return GradientCheck(False, np.nan, np.nan, _STEPS, remainders)
    best = int(np.nanargmin(doubt))
    miss = abs(central[best + 1] - slope)
    # Near a stationary point, the scale is the slope a little way off.
    scale = np.abs(terms).sum() + 0.01 * np.nanmax(
        (np.abs(above) + np.abs(below))[:4] / _STEPS[:4], initial=0
    )
    agrees = miss <= _TOLERANCE * scale + rounding / _STEPS[best + 2]

    noise = doubt[best] * _STEPS[best] + agrees * miss * _STEPS
    clear = np.flatnonzero(remainders > 30 * noise)[-5:]
    order = np.inf
    if len(clear) > 1:
        order = np.median(np.diff(np.log(remainders[clear])) / np.diff(np.log(_STEPS[clear])))
    shown = slice(clear[-1] + 1 if len(clear) else 1)
    error, uncertainty = (float(x / (scale or 1.0)) for x in (miss, doubt[best]))
    ok = bool(agrees and order > 1.5)
    return GradientCheck(ok, float(order), error, _STEPS[shown], remainders[shown], uncertainty)
