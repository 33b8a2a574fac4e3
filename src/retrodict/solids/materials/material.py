"""What the elements ask of a material: an energy per unit of rest volume, and its constants."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ..checks import frozen, numbers, present


class Constant(NamedTuple):
    """A constant of a material. If it is `by_cell`, its first axis counts the cells."""

    name: str
    value: Floats
    by_cell: bool


class Material:
    """A constitutive law.

    Its formulas take H = F − I and the Lamé constants, and then its `data`: the values of its
    `constants` in one cell. If it has a history, that follows, and then the time since.

    Attributes:
        small_strain: Whether it belongs to the linear theory, in which loads act on the rest shape
            and a change of volume is tr H.
        invertible: Whether it has a value when it is turned inside out.
        hookean: Whether μ and λ are known to be its moduli at rest, up to a common factor.
        flows: Whether it may flow at constant volume, and so lock whatever its Poisson's ratio.
        history: The shape of what it remembers at each point, which is zero at first.
        shear_modulus: If its constants set μ, that value. It then takes no Young's modulus.
    """

    name: str
    small_strain, invertible, hookean, flows = False, True, True, False
    constants: tuple[Constant, ...] = ()
    history: tuple[int, ...] = ()
    shear_modulus: Floats | None = None

    def energy(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        """Ψ. With a history it is an incremental potential, whose slope is the stress now."""
        raise NotImplementedError

    def volumetric(self, theta: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        """Ψ in a pure change of volume θ, up to a constant."""
        strain = theta / 3 if self.small_strain else np.expm1(np.log1p(theta) / 3)
        return self.energy(strain * np.eye(3), mu, lam, *data)

    def advanced(self, H: Floats, mu: Floats, lam: Floats, *data: Floats) -> Floats:
        """The history, once a step has ended at H."""
        raise NotImplementedError

    @property
    def arity(self) -> int:
        """The length of `data`."""
        return len(self.constants) + 2 * bool(self.history)

    def __repr__(self) -> str:
        each = (
            f"{name}=<by cell>" if by_cell else f"{name}={present(value).tolist()}"
            for name, value, by_cell in self.constants
        )
        return f"<Material {', '.join([self.name, *each])}>"


def lame(E: Floats, nu: Floats) -> tuple[Floats, Floats]:
    """μ and λ, from Young's modulus and Poisson's ratio."""
    return E / (2 * (1 + nu)), E * nu / ((1 + nu) * (1 - 2 * nu))


def constant(value: ArrayLike, name: str, sign: str = "", series: bool = False) -> Constant:
    """A finite number, or for a `series` one for each term; or else that for each cell.

    Args:
        sign: "positive", "zero or positive", or nothing.
    """
    array: Any = numbers(value, name)
    array = array[None] if series and not array.ndim else array
    if array.ndim > 1 + series or not array.size:
        one = "a list with a number for each term" if series else "a number"
        raise DataError(f"`{name}` has shape {array.shape}. Give {one}, or one for each cell.")
    allowed = array > 0 if sign == "positive" else array >= 0 if sign else array > -np.inf
    if not np.all(allowed & (array < np.inf)):
        needed = f"{sign} and finite" if sign else "finite"
        raise DataError(f"`{name}` must be {needed}, not {present(array)!s:.60}.")
    by_cell = array.ndim > series
    return Constant(name, frozen(array) if isinstance(array, np.ndarray) else array, by_cell)


def check_matched(first: Constant, second: Constant, series: bool = False) -> None:
    """Raise unless two constants agree in their number of cells, and of terms."""
    a, b = first.value.shape, second.value.shape
    if (first.by_cell and second.by_cell and a != b) or (series and a[-1] != b[-1]):
        raise DataError(
            f"`{first.name}` has shape {a}, and `{second.name}` {b}. Give as many of each."
        )
