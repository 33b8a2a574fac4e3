"""Discrete Fourier transforms, in O(n log n) operations or as one call of NumPy's."""

import math
from functools import partial
from typing import Any

import numpy as np

from ....graph.graph import SYMBOLIC
from ...array import Array, concrete, lift
from ...registry import replaces
from ..elementwise import as_complex, astype
from ..routines import linear

# A model's transform is expanded, to stay in native code, up to this size and prime factor.
MAX_EXPANDED, MAX_RADIX = 1024, 31


def _factors(n: int) -> list[int]:
    radix = next((r for r in range(2, math.isqrt(n) + 1) if n % r == 0), n)
    return [radix, *_factors(n // radix)] if n > 1 else []


def _roots(turns: np.ndarray, n: int) -> Any:
    """exp(−2πi·turns/n), in which parts that are 0 or 1 are structural and so cost nothing."""
    root = np.exp(-2j * np.pi * (turns % n) / n)
    exact = np.where(4 * turns % n == 0, root.round(), root)
    lifted = lift(exact)
    lifted[exact == 1] = True
    return lifted


def _expanded(z: Array, radices: list[int]) -> Any:
    """The transform along the last axis, by decimation in time (Cooley & Tukey 1965)."""
    if not radices:
        return z
    *batch, n = z.shape
    radix, m = radices[0], n // radices[0]
    parts = _expanded(z.reshape(*batch, m, radix).mT, radices[1:])
    index = np.arange(radix)[:, None]
    parts = parts * _roots(index * np.arange(m), n)
    if radix == 2:
        even, odd = parts[..., 0, :], parts[..., 1, :]
        return np.concatenate([even + odd, even - odd], -1)
    butterfly = _roots(index * index.T, radix)[..., None] * parts[..., None, :, :]
    return butterfly.sum(-2).reshape(*batch, n)


def _on_parts(sign: int, parts: Any) -> Any:
    z = np.fft.fft(parts[0] + sign * 1j * parts[1])
    return np.stack([z.real, sign * z.imag])


def _forward(z: Any) -> Any:
    radices = _factors(z.shape[-1])
    if z.level == SYMBOLIC and z.size <= MAX_EXPANDED and max(radices, default=1) <= MAX_RADIX:
        return _expanded(z, radices)
    parts = np.stack([z.real, z.imag])
    return as_complex(*linear(parts, parts.shape, partial(_on_parts, 1), partial(_on_parts, -1)))


def _resized(z: Array, n: int) -> Any:
    return np.pad(z[..., :n], [(0, 0)] * (z.ndim - 1) + [(0, max(n - z.shape[-1], 0))])


def _transform(name: str, a: Any, n: Any, axis: int, norm: str | None) -> Any:
    if name == "rfft" and lift(a).kind == "c":
        raise TypeError("rfft takes real values")
    z, inverse = astype(a, complex).swapaxes(axis, -1), name.startswith("i")
    n = concrete(n) if n is not None else 2 * z.shape[-1] - 2 if name == "irfft" else z.shape[-1]
    if n < 1 or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"invalid length {n} or norm {norm!r} of a Fourier transform")
    if name == "irfft":
        z = _resized(z, n // 2 + 1)
        z = np.concatenate([z, np.conj(z[..., (n - 1) // 2 : 0 : -1])], -1)
    z = _resized(z, n)
    z = np.conj(_forward(np.conj(z))) if inverse else _forward(z)
    z = z.real if name == "irfft" else z[..., : n // 2 + 1] if name == "rfft" else z
    if norm == "ortho" or (norm == "forward") != inverse:
        z = z * (1 / (math.sqrt(n) if norm == "ortho" else n))
    return z.swapaxes(axis, -1)


def _one(
    name: str,
    a: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    *,
    workers: int | None = None,
) -> Any:
    return _transform(name, a, n, axis, norm)


def _several(
    name: str,
    default: Any,
    a: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    *,
    workers: Any = None,
) -> Any:
    axes = (default or range(-(len(s) if s else np.ndim(a)), 0)) if axes is None else axes
    *others, last = zip(s or [None] * len(axes), axes, strict=True)
    # The real transform runs along the last axis: first going forward, and last coming back.
    steps = [(name.replace("r", ""), *other) for other in others]
    steps.insert(len(steps) if name == "irfft" else 0, (name, *last))
    for step, n, axis in steps:
        a = _transform(step, a, None if n == -1 else n, axis, norm)
    return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _module in ("numpy.fft", "scipy.fft"):
        replaces(_module, _name)(partial(_one, _name))
        replaces(_module, _name + "2")(partial(_several, _name, (-2, -1)))
        replaces(_module, _name + "n")(partial(_several, _name, None))
for _name in ("fft", "ifft"):  # The real transforms of fftpack are packed in another way.
    replaces("scipy.fftpack", _name)(partial(_one, _name))
    replaces("scipy.fftpack", _name + "2")(partial(_several, _name, (-2, -1)))
