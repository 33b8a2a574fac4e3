"""Rubber: the laws of Mooney and Rivlin, and of Ogden, in the isochoric stretches λ̄ = λ/∛J.

Both are sums of powers of those stretches, plus K/2 (J − 1)². Eigenvalues have no derivatives where
two are equal, as at rest or in a tensile test, but such a sum has. So it is computed from
invariants alone: write C = FᵀF as m (I + D), where D has no trace. Its eigenvalues x then solve

    x³ − J₂ x − J₃ = 0,   J₂ = tr D²/2,   J₃ = det D,

and λ̄² = (1 + x)/∛det(I + D). Each formula is of second order in D, so small strains keep their
digits.
"""

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ..checks import present
from .material import Material, check_matched, constant
from .tensors import det, deviator, dilatation

_CLOSE = 1e-3  # Below this square of their relative spread, roots are summed by a series.
_TERMS = 10  # Of that series, which then has ten digits up to α = ±20.


class _Rubber(Material):
    invertible = False

    def _set_modulus(self, mu: Floats, formula: str) -> None:
        if not np.all(mu > 0):
            raise DataError(
                f"The shear modulus {formula} must be positive, but is {present(mu).min():g}."
            )
        self.shear_modulus = mu

    def _isochoric(self, J2: Floats, J3: Floats, *constants: Floats) -> Floats:
        raise NotImplementedError

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        A = H + H.T + H.T @ H  # C − I
        D = deviator(A) / (1 + np.trace(A) / 3)
        isochoric = self._isochoric(np.sum(D * D) / 2, det(D), *data)
        return isochoric + self.volumetric(dilatation(H), mu, lam)

    def volumetric(self, theta: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        return np.where(theta > -1, (lam / 2 + mu / 3) * theta**2, np.nan)


class MooneyRivlin(_Rubber):
    """Rubber with Ψ = C₁₀ (Ī₁ − 3) + C₀₁ (Ī₂ − 3) + K/2 (J − 1)².

    Its shear modulus is 2 (C₁₀ + C₀₁), so a solid of it takes `young=None`. `poisson` sets K.

    Args:
        c10: A number, or one for each cell. It may be a differentiated one.
        c01: Likewise.
    """

    name = "mooney-rivlin"

    def __init__(self, c10: ArrayLike, c01: ArrayLike) -> None:
        self.constants = first, second = constant(c10, "c10"), constant(c01, "c01")
        check_matched(first, second)
        self._set_modulus(2 * (first.value + second.value), "2 (c10 + c01)")

    def _isochoric(self, J2: Floats, J3: Floats, *constants: Floats) -> Floats:
        (c10, c01), m = constants, np.expm1(-np.log1p(J3 - J2) / 3)  # Ī₁/3 − 1
        return c10 * 3 * m + c01 * (3 * m * (2 + m) - J2 * (1 + m) ** 2)


class Ogden(_Rubber):
    """Rubber with Ψ = Σ μₚ/αₚ (λ̄₁^αₚ + λ̄₂^αₚ + λ̄₃^αₚ − 3) + K/2 (J − 1)² (Ogden 1972).

    Its shear modulus is Σ μₚαₚ/2, so a solid of it takes `young=None`. `poisson` sets K. Constants
    that go with 2μₚ/αₚ² in place of μₚ/αₚ, as Abaqus's do, need `mu=2 * mu / alpha`.

    Args:
        mu: A number for each term, or a row of them for each cell. They may be differentiated.
        alpha: Likewise. None is zero.
    """

    name = "ogden"

    def __init__(self, mu: ArrayLike, alpha: ArrayLike) -> None:
        moduli, powers = constant(mu, "mu", series=True), constant(alpha, "alpha", series=True)
        check_matched(moduli, powers, series=True)
        if np.any(powers.value == 0):
            raise DataError("An `alpha` of Ogden's law is 0. Leave that term out.")
        self.constants = moduli, powers
        self._set_modulus(np.sum(moduli.value * powers.value, axis=-1) / 2, "Σ mu·alpha/2")

    def _isochoric(self, J2: Floats, J3: Floats, *constants: Floats) -> Floats:
        (mu, alpha), close = constants, J2 < _CLOSE
        p, log_mean = alpha / 2, np.log1p(J3 - J2) / 3
        near = _near_a_triple_root(J2, J3, p, log_mean)
        apart = _with_a_single_root(np.where(close, _CLOSE, J2), np.where(close, 0, J3), p)
        return np.sum(mu / alpha * np.where(close, near, apart), axis=0)


def _near_a_triple_root(J2: Floats, J3: Floats, p: Floats, log_mean: Floats) -> Floats:
    """Σ λ̄²ᵖ − 3, by the binomial series. The sums Pₙ = Σ xⁿ follow from Newton's identities."""
    P, binomial, series = [3 * J2**0, 0 * J2, 2 * J2, 3 * J3], p, np.zeros(p.shape)
    for n in range(2, _TERMS + 1):
        if n == len(P):
            P.append(J2 * P[n - 2] + J3 * P[n - 3])
        binomial = binomial * (p - n + 1) / n
        series = series + binomial * P[n]
    scale = np.expm1(-p * log_mean)
    return 3 * scale + (1 + scale) * series


def _with_a_single_root(J2: Floats, J3: Floats, p: Floats) -> Floats:
    """Σ λ̄²ᵖ − 3, from the root of largest size, which is apart from the others, and so smooth.

    That root is ±2c √(J₂/3), where c = cos(φ/3) and cos φ = |r|. The other two have the same share
    in the sum, so it is an even function of their difference, and smooth where that is zero.
    """
    radius = np.sqrt(J2 / 3)
    r = J3 / (2 * radius**3)
    sign = np.where(r < 0, -1.0, 1.0)
    c = 0.8660254 + sign * r * (0.1600 - 0.0260254 * sign * r)
    for _ in range(3):  # Newton's method on 4c³ − 3c = |r|, from within 0.001.
        c = (8 * c**3 + sign * r) / (12 * c**2 - 3)
    x = 2 * sign * radius * c
    z = (J2 - 0.75 * x**2) / (1 - x / 2) ** 2  # The others are (1 − x/2)(1 ± √z) − 1.
    log_ratio = np.log1p(x) - np.log1p(-x / 2)
    log_mean = (log_ratio + np.log1p(-z)) / 3  # Of all three, over 1 − x/2.
    return np.exp(-p * log_mean) * (np.exp(p * log_ratio) + _pair(z, p)) - 3


def _pair(z: Floats, p: Floats) -> Floats:
    """(1 + √z)ᵖ + (1 − √z)ᵖ."""
    close, series = z < _CLOSE, np.ones(p.shape)
    for n in range(_TERMS, 0, -2):
        series = 1 + (p - n + 2) * (p - n + 1) / (n * (n - 1)) * z * series
    root = np.sqrt(np.where(close, _CLOSE, z))
    return np.where(close, 2 * series, np.exp(p * np.log1p(root)) + np.exp(p * np.log1p(-root)))
