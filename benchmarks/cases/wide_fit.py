"""The peak memory of a process that fits 1,000 parameters to 4,000 rows."""

import resource
from collections.abc import Iterator

import numpy as np

import retrodict as rd

from ..race import new_process
from ..report import Listing, verdict

PARAMETERS, ROWS, MOST_MEGABYTES = 1000, 4000, 400
T, KNOTS = np.linspace(0, 1, ROWS), np.linspace(0, 1, PARAMETERS)


def table():
    return lambda t, p: np.interp(t, KNOTS, p)


def spline():
    from scipy.interpolate import CubicSpline

    return lambda t, p: CubicSpline(KNOTS, p)(t)


def loop():
    return lambda t, p: sum(p[i] * np.cos(np.pi * i * t) for i in range(PARAMETERS))


def product():
    A = np.random.default_rng(1).normal(size=(ROWS, PARAMETERS))
    return lambda t, p: A @ p


CASES = {
    "`np.interp`": (table, None),
    "`CubicSpline`": (spline, None),
    "A Python loop over cosines": (loop, None),
    "A matrix product": (product, None),
    '`np.interp`, with `sigma="fit"`': (table, "fit"),
}


def peak(name: str) -> float:
    """In MB."""
    make, sigma = CASES[name]
    model, true = make(), 1 + 0.5 * np.sin(9 * KNOTS)
    y = model(T, true) + np.random.default_rng(0).normal(0, 1e-3, ROWS)
    start = {"p": np.ones(PARAMETERS)}
    result = rd.fit(model, {"t": T, "y": y}, start=start, sigma=sigma, progress=False)
    assert np.allclose(result.params["p"], true, atol=1e-2)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def run() -> Iterator[Listing]:
    rd.fit(lambda t, k=1.0: k * t, {"t": T, "y": T})  # Fills the cache of machine code.
    rows = []
    for name in CASES:
        with new_process({}) as process:
            size = process.submit(peak, name).result()
        rows.append(
            (name, f"{size:.0f} MB", f"< {MOST_MEGABYTES} MB, {verdict(size < MOST_MEGABYTES)}")
        )
    caption = "Peak resident memory of a new process. The Jacobian takes 32 MB."
    yield Listing("A wide fit", caption, ("Model", "Peak", "Target"), rows, numeric=[1])
