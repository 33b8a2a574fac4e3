"""SciPy's linear filters, with which grids are often written, as sums of shifted slices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.operations import times
from ....graph.structure import sum_last
from ...array import Traced, lift
from ...registry import replaces
from ...tape import OPAQUE, refuse

_PADS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
_PADS |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "symm": "symmetric"}


def _weighted(a: ArrayLike, weights: ArrayLike, widths: Any, mode: str, fill: Any) -> Any:
    """Σₖ weights[k] · a[i + k], where `a` is first extended by these widths."""
    a, weights = lift(a), lift(weights)
    if a.ndim != weights.ndim:
        raise ValueError(f"a filter of shape {weights.shape} does not fit an array of {a.shape}")
    if "c" in (a.kind, weights.kind):
        raise refuse("a filter is traced on real numbers only", f"Filter each part, {OPAQUE}")
    if mode in ("constant", "grid-constant", "fill"):
        slots = np.pad(a.slots, widths, constant_values=lift(fill).slots)
    elif mode in _PADS:
        slots = np.pad(a.slots, widths, _PADS[mode])  # type: ignore[call-overload]
    else:
        raise ValueError(f"the boundary mode {mode!r} is unknown")
    windows = np.lib.stride_tricks.sliding_window_view(slots, weights.shape)
    graph, used = a.tape.graph, np.nonzero(weights.slots)
    # A product for each weight, so that the cells of each lie side by side.
    terms = [times(graph, windows[(..., *k)], weights.slots[k]) for k in zip(*used, strict=True)]
    nothing = np.zeros(windows.shape[: a.ndim], np.intp)
    return Traced(a.tape, sum_last(graph, np.stack([nothing, *terms], axis=-1)))


def _along(weights: ArrayLike, axis: int, ndim: int) -> Any:
    return lift(weights).reshape([-1 if i == axis % ndim else 1 for i in range(ndim)])


@replaces("scipy.ndimage", "correlate")
def _correlate(
    input: ArrayLike, weights: ArrayLike, *, mode: str = "reflect", cval: ArrayLike = 0.0
) -> Any:
    widths = [(size // 2, (size - 1) // 2) for size in lift(weights).shape]
    return _weighted(input, weights, widths, mode, cval)


@replaces("scipy.ndimage", "convolve")
def _convolve(
    input: ArrayLike, weights: ArrayLike, *, mode: str = "reflect", cval: ArrayLike = 0.0
) -> Any:
    widths = [((size - 1) // 2, size // 2) for size in lift(weights).shape]
    return _weighted(input, np.flip(lift(weights)), widths, mode, cval)


@replaces("scipy.ndimage", "correlate1d")
def _correlate1d(input: ArrayLike, weights: ArrayLike, axis: int = -1, **edges: Any) -> Any:
    return _correlate(input, _along(weights, axis, lift(input).ndim), **edges)


@replaces("scipy.ndimage", "convolve1d")
def _convolve1d(input: ArrayLike, weights: ArrayLike, axis: int = -1, **edges: Any) -> Any:
    return _convolve(input, _along(weights, axis, lift(input).ndim), **edges)


@replaces("scipy.ndimage", "laplace")
def _laplace(input: ArrayLike, *, mode: str = "reflect", cval: ArrayLike = 0.0) -> Any:
    modes = [mode] * lift(input).ndim if isinstance(mode, str) else mode
    first, *rest = (
        _correlate1d(input, [1.0, -2.0, 1.0], axis, mode=modes[axis], cval=cval)
        for axis in range(lift(input).ndim)
    )
    return sum(rest, first)


@replaces("scipy.signal", "convolve2d")
def _convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Any:
    a, weights = lift(in1), lift(in2)
    if mode == "valid" and weights.size > a.size:
        a, weights = weights, a
    widths = [
        {"full": (size - 1, size - 1), "same": (size // 2, (size - 1) // 2), "valid": (0, 0)}[mode]
        for size in weights.shape
    ]
    return _weighted(a, np.flip(weights), widths, boundary, fillvalue)
