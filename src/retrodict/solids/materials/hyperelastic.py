"""Hyperelastic materials: strain energy densities Ψ(H, μ, λ), per unit of rest volume.

Each is zero at rest, and gives Hooke's law with the same constants at small strain. They are
written in the displacement gradient H = F − I, with their terms of first order cancelled, so that
the stress of a tiny strain has all its digits.
"""

from collections.abc import Callable
from inspect import signature

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ...trace.python.adapt import adapt
from ..checks import numbers, present
from .material import Constant, Material
from .tensors import det, second_invariant

StrainEnergy = Callable[[Floats, Floats, Floats], Floats]  # Of a 3 × 3 tensor, μ and λ.


def linear(H: Floats, mu: Floats, lam: Floats) -> Floats:
    """Hooke's law, for small strains and small rotations.

    Ψ = μ ε:ε + λ/2 (tr ε)²,  ε = (H + Hᵀ)/2
    """
    strain = (H + H.T) / 2
    return mu * np.sum(strain * strain) + lam / 2 * np.trace(strain) ** 2


def neo_hookean(H: Floats, mu: Floats, lam: Floats) -> Floats:
    """The compressible Neo-Hookean solid (Bonet & Wood 2008, ch. 6).

    Ψ = μ/2 (I₁ − 3) − μ ln J + λ/2 (ln J)²

    It has no value for J ≤ 0, so the line search rejects inverted elements.
    """
    theta, distortion = _invariants(H)
    below = _below_tangent(theta)
    return mu * (distortion + below) + lam / 2 * (theta - below) ** 2


def stable_neo_hookean(H: Floats, mu: Floats, lam: Floats) -> Floats:
    """Smith, de Goes & Kim (2018), which stays finite when an element inverts.

    Ψ = μ'/2 (I₁ − 3) − μ'/2 ln(I₁ + 1) + λ'/2 (J − α)² − Ψ(I),  α = 1 + 3μ'/(4λ')

    Their constants μ' = 4μ/3 and λ' = λ + 5μ/6 match Hooke's law.
    """
    theta, distortion = _invariants(H)
    below = _below_tangent((theta + distortion) / 2)  # At (I₁ − 3)/4.
    return mu * (distortion + 2 / 3 * below) + (lam + 5 * mu / 6) / 2 * theta**2


def _invariants(H: Floats) -> tuple[Floats, Floats]:
    """J − 1; and (I₁ − 3)/2 − (J − 1), which is of second order in H."""
    higher = second_invariant(H) + det(H)
    return np.trace(H) + higher, np.sum(H * H) / 2 - higher


def _below_tangent(x: Floats) -> Floats:
    """x − ln(1 + x), by its series where the two would cancel."""
    series = x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x / 7)))))
    return np.where(x * x < 4e-6, series, x - np.log1p(x))


class _Named(Material):
    """One of the laws above."""

    def __init__(self, name: str, psi: StrainEnergy, **traits: bool) -> None:
        self.name, self._psi = name, psi
        vars(self).update(traits)

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        return self._psi(H, mu, lam)


class _Stable(_Named):
    def volumetric(self, theta: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        """Only to second order, so that it too stays smooth when an element inverts."""
        return (lam / 2 + mu / 3) * theta**2


MATERIALS: dict[str, Material] = {
    material.name: material
    for material in (
        _Stable("stable-neo-hookean", stable_neo_hookean),
        _Named("neo-hookean", neo_hookean, invertible=False),
        _Named("linear", linear, small_strain=True),
    )
}


class Hyperelastic(Material):
    """Your own material, with data for each cell, such as the direction of its fibres.

    Args:
        psi: `psi(F, mu, lam, **data)` gives the energy per unit of rest volume. It gets one cell's
            row of each array.
        **data: Arrays with a row for each cell. They may be differentiated.
    """

    hookean = False

    def __init__(self, psi: Callable[..., Floats], /, **data: ArrayLike) -> None:
        self.name, self._psi = getattr(psi, "__name__", type(psi).__name__), psi
        try:
            signature(psi).bind(0, 0, 0, **data)
        except TypeError:
            wanted = ", ".join(["F", "mu", "lam", *data])
            raise DataError(f"The material {self.name} must be a function of ({wanted}).") from None
        except ValueError:
            pass  # Some built-in functions have no signature.
        for name, given in data.items():
            if not np.all(np.isfinite(array := numbers(given, name))):
                raise DataError(f"`{name}` must be finite, not {present(array)!s:.60}.")
            self.constants += (Constant(name, array, by_cell=array.ndim > 0),)

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        named = {each.name: row for each, row in zip(self.constants, data, strict=True)}
        return adapt(self._psi)(np.eye(3) + H, mu, lam, **named)
