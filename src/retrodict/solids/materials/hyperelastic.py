"""Hyperelastic materials: strain energy densities Ψ(F, μ, λ), per unit of rest volume.

Each is zero at rest, and gives Hooke's law with the same constants at small strain.
"""

from collections.abc import Callable

import numpy as np

from ...graph.graph import Floats
from .tensors import det

Material = Callable[[Floats, float, float], Floats]


def lame(E: float, nu: float) -> tuple[float, float]:
    """μ and λ, from Young's modulus and Poisson's ratio."""
    return E / (2 * (1 + nu)), E * nu / ((1 + nu) * (1 - 2 * nu))


def linear(F: Floats, mu: float, lam: float) -> Floats:
    """Hooke's law, for small strains and small rotations.

    Ψ = μ ε:ε + λ/2 (tr ε)²,  ε = (F + Fᵀ)/2 − I
    """
    strain = (F + F.T) / 2 - np.eye(3)
    return mu * np.sum(strain * strain) + lam / 2 * np.trace(strain) ** 2


def neo_hookean(F: Floats, mu: float, lam: float) -> Floats:
    """The compressible Neo-Hookean solid (Bonet & Wood 2008, ch. 6).

    Ψ = μ/2 (I₁ − 3) − μ ln J + λ/2 (ln J)²

    It has no value for J ≤ 0, so the line search rejects inverted elements.
    """
    I1, log_J = np.sum(F * F), np.log(det(F))
    return mu / 2 * (I1 - 3) - mu * log_J + lam / 2 * log_J**2


def stable_neo_hookean(F: Floats, mu: float, lam: float) -> Floats:
    """Smith, de Goes & Kim (2018), which stays finite when an element inverts.

    Ψ = μ'/2 (I₁ − 3) − μ'/2 ln(I₁ + 1) + λ'/2 (J − α)² − Ψ(I),  α = 1 + 3μ'/(4λ')

    Their constants μ' = 4μ/3 and λ' = λ + 5μ/6 match Hooke's law. The square is expanded about
    J = 1, which cancels the energy at rest exactly.
    """
    mu, lam = 4 * mu / 3, lam + 5 * mu / 6
    I1, J = np.sum(F * F), det(F)
    return mu / 2 * (I1 - 3 - np.log((I1 + 1) / 4)) + lam / 2 * (J - 1) ** 2 - 3 * mu / 4 * (J - 1)


MATERIALS: dict[str, Material] = {
    "stable-neo-hookean": stable_neo_hookean,
    "neo-hookean": neo_hookean,
    "linear": linear,
}
