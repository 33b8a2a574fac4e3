"""SciPy's minimisers, made to step round points where the function fails."""

import math
from typing import Any

import numpy as np
from scipy import optimize

from .curvature import lower_neighbour, lower_point
from .objective import CONVERGED, STOPPED, UNBOUNDED, Objective, Point, Verdict, projected_gradient
from .options import TOLERANCES

_AS_ASKED = Verdict(0, "Converged to the tolerance that was given.")
_SPENT = Verdict(1, "Not converged within the evaluations allowed. Raise `maxfun` or `maxfev`.")
_OUTGROWN = 1e9  # A multiple of its scale at which a value needs another.

Bounds = tuple[np.ndarray, np.ndarray]
Options = dict[str, Any]  # SciPy's, as the user gave them.


def quasi_newton(
    objective: Objective, method: str, bounds: Bounds, steps: int, given: Options
) -> Verdict:
    """L-BFGS-B or BFGS, carried on past any maximum or saddle at which it stops."""
    while (verdict := _to_stationary_point(objective, method, bounds, steps, given)).status == 0:
        if (lower := lower_point(objective, objective.current, objective.start.x, bounds)) is None:
            break
        try:
            if len(objective.history) <= steps:
                objective.accept(lower)
        except StopIteration:
            return STOPPED
        if len(objective.history) > steps:
            return _out_of_steps(steps)
        if np.abs(projected_gradient(lower, bounds)).max() <= given.get("gtol", 0):
            given = _without_tolerances(given)  # They would stop it again, beside the same point.
    return verdict


def _without_tolerances(given: Options) -> Options:
    """Also without what else holds only in the user's units, and at x0."""
    return {k: v for k, v in given.items() if k not in (*TOLERANCES, "hess_inv0")}


def _to_stationary_point(
    objective: Objective, method: str, bounds: Bounds, steps: int, given: Options
) -> Verdict:
    """Values of unlike sizes stop either method early.

    So while a relative change of any value would still gain something, the search starts again in
    units of each value's size, unless a tolerance that the user gave is met.
    """
    start = objective.current
    verdict = _search(objective, method, bounds, steps, start, np.ones(len(start.x)), given)
    given = _without_tolerances(given)
    while verdict.status in (0, 2):
        if objective.ran_away():
            return UNBOUNDED
        end = objective.current
        size = np.maximum(np.abs(end.x), np.abs(start.x))
        scale = np.exp2(np.round(np.log2(np.where(size, size, 1.0))))  # Scales without rounding.
        noise = _noise(start, end)
        if verdict is _AS_ASKED or _steepest(end, bounds, scale) <= 100 * noise:
            break
        if len(objective.history) > steps:
            return _out_of_steps(steps)
        again = _search(objective, method, bounds, steps, start, scale, given)
        if again not in (STOPPED, _SPENT) and end.value - objective.current.value <= noise:
            break
        verdict = again
    return verdict


def _search(
    objective: Objective,
    method: str,
    bounds: Bounds,
    steps: int,
    start: Point,
    scale: np.ndarray,
    given: Options,
) -> Verdict:
    """One run in x / scale from the current point, until the noise of a solve stops it."""
    asked = given.keys() & TOLERANCES
    tried: dict[bytes, Point | None] = {}
    stopped = False
    # SciPy's line search fails on a slope that is vast.
    weight = 1 / max(_steepest(objective.current, bounds, scale) / _OUTGROWN, 1.0)
    weight = 1.0 if asked or "hess_inv0" in given else weight
    far = _OUTGROWN * max(np.abs(objective.current.x / scale).max(), 1.0)

    def value_and_gradient(z: np.ndarray) -> tuple[float, np.ndarray]:
        x = z * scale
        tried[x.tobytes()] = point = objective.at_trial(x)
        if point is not None:
            return weight * point.value, weight * point.gradient * scale
        # Given infinity, L-BFGS-B stops and reports convergence. So answer with the parabola
        # from the current point whose minimum is a quarter of the way here.
        here = objective.current
        value = here.value + abs(here.gradient @ (x - here.x))
        return weight * value, -3 * weight * here.gradient * scale

    def on_step(z: np.ndarray) -> None:
        nonlocal stopped
        x = z * scale
        point = tried.get(x.tobytes(), False)
        point = objective.at_trial(x) if point is False else point
        tried.clear()
        if not isinstance(point, Point):
            raise StopIteration
        try:
            objective.accept(point)
        except StopIteration:
            stopped = True
            raise
        if np.abs(z).max() > far or objective.ran_away():
            raise StopIteration

    # SciPy's tolerances are absolute below 1, which would stop a small loss at its start.
    slope = min(_steepest(start, bounds, scale), 1.0)
    options: dict[str, Any] = {
        "maxiter": steps + 1 - len(objective.history),
        "gtol": 1e-9 * weight * slope,
    }
    if method == "L-BFGS-B":
        options |= {
            "ftol": 1e-14 * weight * min(abs(start.value), 1.0),
            "maxfun": min(50 * steps, 2**31 - 1),
            "maxls": 40,
        }
    options |= given
    if "maxfun" in given:
        options["maxfun"] = given["maxfun"] + 1 - objective.evaluations
    found = optimize.minimize(
        value_and_gradient,
        objective.current.x / scale,
        jac=True,
        method=method,
        bounds=optimize.Bounds(bounds[0] / scale, bounds[1] / scale)
        if method == "L-BFGS-B"
        else None,
        callback=on_step,
        options=options,
    )
    if stopped:
        return STOPPED

    end = objective.current
    steepness = np.linalg.norm(projected_gradient(end, bounds), given.get("norm", np.inf))
    unhindered = found.status == 0 and objective.failed_at < len(objective.history) - 2
    if steepness <= given.get("gtol", -1) or (unhindered and asked - {"gtol"}):
        return _AS_ASKED
    if _steepest(end, bounds, scale) <= 1e-6 * slope and not (asked and found.status == 1):
        return CONVERGED
    if found.status == 1:
        return _out_of_steps(steps) if len(objective.history) > steps else _SPENT
    if objective.failed_at >= len(objective.history) - 1 or not _is_flat(
        objective, start, bounds, scale
    ):
        if objective.failed_at >= len(objective.history) - 2:
            return objective.blocked()
        return Verdict(
            2,
            "The line search found no lower point, though the gradient is not zero. The "
            "function may have a kink or a jump here, or its solves may need a tighter `rtol`.",
        )
    return CONVERGED


def _downhill(point: Point, bounds: Bounds) -> np.ndarray:
    """The negative gradient, without the parts that push on a bound."""
    return np.where(point.x == np.where(point.gradient > 0, *bounds), 0.0, -point.gradient)


def _steepest(point: Point, bounds: Bounds, scale: np.ndarray) -> float:
    return float(np.abs(_downhill(point, bounds) * scale).max())


def _noise(start: Point, end: Point) -> float:
    """A change of the value that a solver's error, or rounding, could explain."""
    return 1e-7 * abs(end.value) + 1e-14 * (start.value - end.value)


def _is_flat(objective: Objective, start: Point, bounds: Bounds, scale: np.ndarray) -> bool:
    """Whether what is left to gain downhill is below a solver's noise.

    That is so if the slope has halved within the step that would gain 10⁻⁷ of the value.
    """
    end = objective.current
    direction = _downhill(end, bounds) * scale**2
    slope = -end.gradient @ direction
    noise = _noise(start, end)
    probe = objective.at_trial(np.clip(end.x + noise / slope * direction, *bounds))
    return probe is not None and probe.gradient @ direction >= -0.5 * slope


def nelder_mead(objective: Objective, bounds: Bounds, steps: int, given: Options) -> Verdict:
    """The simplex method, which uses no gradient."""
    best = objective.current

    def value(x: np.ndarray) -> float:
        nonlocal best
        point = objective.at_trial(x)
        if point is None:
            return math.inf
        if point.value < best.value:
            best = point
        return point.value

    def on_step(_: np.ndarray) -> None:
        objective.accept(best)
        if objective.ran_away():
            raise StopIteration

    size = np.abs(best.x[best.x != 0]).min(initial=1.0)
    while True:
        before, options = best, given.copy()
        if "maxfev" in given:
            options["maxfev"] = given["maxfev"] - objective.evaluations
        found = optimize.minimize(
            value,
            best.x,
            method="Nelder-Mead",
            bounds=optimize.Bounds(*bounds),
            callback=on_step,
            options={
                "initial_simplex": _simplex(best.x, bounds, size),
                "maxiter": steps + 2 - len(objective.history),  # SciPy counts from 1.
                "xatol": max(1e-8 * size, 1e-13 * np.abs(best.x).max()),
                "fatol": math.inf,
                "adaptive": len(best.x) > 2,
            }
            | options,
        )
        given = {name: value for name, value in given.items() if name != "initial_simplex"}
        objective.current, objective.history[-1] = best, best.value
        if found.status == STOPPED.status:
            return UNBOUNDED if objective.ran_away() else STOPPED
        if not found.success:
            return _SPENT if found.status == 1 else _out_of_steps(steps)
        if (lower := lower_neighbour(objective, best, bounds)) is not None:
            best, size = lower, max(size, 1.0)  # The simplex was too small to feel the curvature.
            given.pop("xatol", None)
            continue
        # Bounds and failures flatten a simplex, so start afresh until that gains nothing.
        flattened = objective.failed_at > 0 or np.any(best.x == bounds)
        if not flattened or before.value - best.value <= 1e-9 * abs(best.value):
            break
    if objective.failed_at > 0:
        # A simplex also collapses against a region that fails, so look round the end point.
        for shift in np.diag(1e-6 * np.maximum(np.abs(best.x), size)):
            for x in (best.x + shift, best.x - shift):
                if objective.at_trial(np.clip(x, *bounds)) is None:
                    return objective.blocked()
    return CONVERGED


def _simplex(x: np.ndarray, bounds: Bounds, size: float) -> np.ndarray:
    """x, and x with each value moved by 5% towards its farther bound."""
    move = 0.05 * np.maximum(np.abs(x), size) * np.where(bounds[1] - x >= x - bounds[0], 1, -1)
    return np.vstack([x, np.clip(x + np.diag(move), *bounds)])


def _out_of_steps(steps: int) -> Verdict:
    return Verdict(1, f"Not converged after {steps} steps. Raise `steps`, or restart from `x`.")
