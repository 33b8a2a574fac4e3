"""The continuum at one quadrature point: its energy, strain and stress, from ∂u/∂ξ and ∂X/∂ξ.

Beside the displacement, two formulations solve for a volumetric strain θ̄ of their own:

- A nearly incompressible solid has a three-field functional (after Simo, Taylor & Pister 1985),

      Ψ(F) + s (U(θ̄) − U(θ)) + p (θ − θ̄),   θ = det F − 1,

  where U is the material's energy in a pure change of volume. So the share s of that energy is
  taken at θ̄, which the pressure p ties to θ only on average, and the element does not lock.
- In plane stress, θ̄ sets the thickness, and the energy is least where no stress acts across it.
"""

from typing import NamedTuple

import numpy as np

from ...graph.graph import Floats
from ...transforms.derivatives import grad
from ..materials.material import Material, lame
from ..materials.tensors import det, dilatation, inverse

_Arguments = tuple[Floats, ...]


class Continuum(NamedTuple):
    """A material, and whether it is in plane "stress" or "strain".

    Its formulas take the constants E and ν, the material's data, and then any volumetric arguments.
    Those are the volumetric unknowns at the point, the units that turn them into θ̄ and p, and s.
    """

    material: Material
    plane: str | None

    def energy(self, du: Floats, dX: Floats, weight: Floats, *constants: Floats) -> Floats:
        """Ψ dV. Row k of du and of dX is the derivative along the reference axis k."""
        jacobian = det(dX)
        # A replay skips the mesh's checks. Failing on a tangled rest shape makes them run again.
        dV = np.where(jacobian > 0, weight * jacobian, np.nan)
        return dV * self._density(self._gradient(du, dX, *constants), *constants)

    def strain(self, du: Floats, dX: Floats, *constants: Floats) -> Floats:
        """Green's strain (FᵀF − I)/2, or in the linear theory its linear part."""
        H = self._gradient(du, dX, *constants)
        return (H + H.T) / 2 if self.material.small_strain else (H + H.T + H.T @ H) / 2

    def stress(self, du: Floats, dX: Floats, *constants: Floats) -> Floats:
        """Cauchy's stress P Fᵀ/J, where P = ∂Ψ/∂F. In the linear theory it is P."""
        H = self._gradient(du, dX, *constants)
        P = grad(lambda H: self._density(H, *constants), mode="adjoint")(H)
        stress = P if self.material.small_strain else (P + P @ H.T) / (1 + dilatation(H))
        return _in_space(stress[:2, :2], 0) if self.plane == "stress" else stress

    def history(self, du: Floats, dX: Floats, *constants: Floats) -> Floats:
        """What the material remembers, once the step has ended."""
        H = self._gradient(du, dX, *constants)
        return self.material.advanced(H, *self._split(*constants)[0])

    def plastic_strain(self, du: Floats, dX: Floats, *constants: Floats) -> Floats:
        """The equivalent one, which has accumulated."""
        return self.history(du, dX, *constants)[-1] if self.material.flows else 0 * du[0, 0]

    @property
    def solves_for_thickness(self) -> bool:
        """In plane stress, only Hooke's law gives the thickness in closed form."""
        return self.plane == "stress" and (self.material.flows or not self.material.small_strain)

    def _split(self, E: Floats, nu: Floats, *others: Floats) -> tuple[_Arguments, _Arguments]:
        """The material's arguments, and the volumetric ones."""
        count = self.material.arity
        return (*lame(E, nu), *others[:count]), others[count:]

    def _gradient(self, du: Floats, dX: Floats, *constants: Floats) -> Floats:
        """The displacement gradient H = F − I, in three dimensions."""
        H = (inverse(dX) @ du).T
        if self.plane != "stress":
            return H if self.plane is None else _in_space(H, 0)
        if not self.solves_for_thickness:
            nu = constants[1]
            return _in_space(H, -nu / (1 - nu) * np.trace(H))
        unknowns, units = self._split(*constants)[1]
        theta, area = unknowns[0] * units[0], dilatation(_in_space(H, 0))
        if self.material.small_strain:
            return _in_space(H, theta - np.trace(H))
        return _in_space(H, np.where(area > -1, (theta - area) / (1 + area), np.nan))

    def _density(self, H: Floats, *constants: Floats) -> Floats:
        """Per unit of rest volume."""
        material, (own, volumetric) = self.material, self._split(*constants)
        psi, U = material.energy(H, *own), material.volumetric
        if not volumetric or self.plane == "stress":
            return psi
        unknowns, units, s = volumetric
        # Mixing the two unknowns in p gives θ̄ a pivot of its own, even where s is 0.
        assumed, p = units[0] * unknowns[0], units[1] * (unknowns[1] - unknowns[0])
        theta = np.trace(H) if material.small_strain else dilatation(H)
        return psi + s * (U(assumed, *own) - U(theta, *own)) + p * (theta - assumed)


def _in_space(A: Floats, zz: Floats | float) -> Floats:
    """A 3 × 3 tensor, from its part in the plane and its last entry."""
    return np.pad(A, (0, 1)) + zz * np.diag([0.0, 0, 1])
