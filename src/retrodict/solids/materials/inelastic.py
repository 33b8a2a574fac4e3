"""Materials with a history, at small strain: plasticity and viscoelasticity.

Each step has an incremental potential: an energy of the new strain, given the history, whose slope
is the new stress (Simo & Hughes 1998). So a step is a minimisation like any other, and its
consistent tangent is generated.
"""

import numpy as np
from numpy.typing import ArrayLike

from ...graph.graph import Floats
from .hyperelastic import linear
from .material import Material, check_matched, constant
from .tensors import deviator

_ON_SURFACE = 1e-12  # A stress this far beyond yield is rounding, and starts a step as elastic.


class Plastic(Material):
    """Von Mises plasticity at small strain, with linear hardening, by radial return.

    Args:
        yield_stress: A number, or one for each cell. It may be a differentiated one.
        hardening: Likewise, the rise of the yield stress for each unit of equivalent plastic
            strain. In a tensile test the slope after yield is E H/(E + H).
        kinematic: Likewise, the modulus with which the yield surface moves instead (Prager's rule).
    """

    name, small_strain, flows = "plastic", True, True
    history = (10,)  # The plastic strain, and then the equivalent one that has accumulated.

    def __init__(
        self, yield_stress: ArrayLike, hardening: ArrayLike = 0, kinematic: ArrayLike = 0
    ) -> None:
        self.constants = (
            constant(yield_stress, "yield_stress", "positive"),
            constant(hardening, "hardening", "zero or positive"),
            constant(kinematic, "kinematic", "zero or positive"),
        )

    def _returned(self, H: Floats, mu: Floats, *data: Floats) -> tuple[Floats, Floats, Floats]:
        """The deviatoric energy, the rise of the equivalent plastic strain, and its direction."""
        initial, isotropic, kinematic, history, _ = data
        plastic, limit = history[:9].reshape(3, 3), initial + isotropic * history[9]
        trial = deviator((H + H.T) / 2) - plastic
        relative = 2 * mu * trial - 2 / 3 * kinematic * plastic
        square = 1.5 * np.sum(relative * relative)
        yields = square > (1 + _ON_SURFACE) * limit**2
        q, modulus = np.sqrt(np.where(yields, square, limit**2)), 3 * mu + isotropic + kinematic
        flow = np.where(yields, (q - limit) / modulus, 0)
        return mu * np.sum(trial * trial) - modulus / 2 * flow**2, flow, 1.5 * relative / q

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        return self._returned(H, mu, *data)[0] + self.volumetric(np.trace(H), mu, lam)

    def volumetric(self, theta: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        return (lam / 2 + mu / 3) * theta**2

    def advanced(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        _, flow, direction = self._returned(H, mu, *data)
        return data[-2] + flow * np.append(direction, 1)


class Viscoelastic(Material):
    """A generalised Maxwell solid at small strain, with a constant Poisson's ratio.

    Its relaxation modulus is `young` + Σ Eᵢ exp(−t/τᵢ), so `young` is what is left in the end. A
    step is exact if the strain changes at a constant rate during it.

    Args:
        moduli: Eᵢ for each term, or a row of them for each cell. They may be differentiated.
        times: τᵢ, likewise.
    """

    name, small_strain = "viscoelastic", True

    def __init__(self, moduli: ArrayLike, times: ArrayLike) -> None:
        self.constants = first, second = (
            constant(moduli, "moduli", "zero or positive", series=True),
            constant(times, "times", "positive", series=True),
        )
        check_matched(first, second, series=True)
        # The strain, and then that of each term's spring.
        self.history = 1 + first.value.shape[-1], 3, 3

    def _springs(self, H: Floats, *data: Floats) -> tuple[Floats, Floats]:
        """The strain of each spring, and the share of a change of strain that it takes."""
        _, times, history, dt = data
        x = dt / times
        series = 1 - x / 2 * (1 - x / 3 * (1 - x / 4 * (1 - x / 5)))
        share = np.where(x < 1e-3, series, -np.expm1(-x) / np.maximum(x, 1e-3))
        change = (H + H.T) / 2 - history[0]
        return np.exp(-x)[:, None, None] * history[1:] + share[:, None, None] * change, share

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        springs, shares = self._springs(H, *data)
        ratios = data[0] * (lam + mu) / (mu * (3 * lam + 2 * mu))  # Eᵢ/E
        stored = np.stack([linear(strain, mu, lam) for strain in springs])
        return linear(H, mu, lam) + np.sum(ratios / shares * stored)

    def advanced(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        return np.concatenate([((H + H.T) / 2)[None], self._springs(H, *data)[0]])
