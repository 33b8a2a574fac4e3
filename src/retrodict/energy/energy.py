"""Energies: sums over elements of a function of one element, with their sparse derivatives."""

from collections.abc import Callable, Sequence, Set
from typing import Any

from numpy.typing import ArrayLike
from scipy import sparse

from ..errors import DataError
from ..linalg.solve import real_array
from ..runtime.memory import within_memory
from .assembly.element_loop import PROJECTIONS
from .assembly.matrices import AssembledJacobian
from .fields import Connectivity, Field, operand
from .newton.directions import Stats
from .newton.dirichlet import fixed_entries
from .statics import solve_equilibrium
from .terms import EnergyTerm, TracedEnergy


class Energy:
    """The sum of `function` over elements. Energies add with `+`.

    Args:
        function: NumPy code for one element, which returns one number.
        *arguments: What it is called with. `field[connectivity]` gives each element the rows that
            it names, and a bare field its own row. Anything else is the same for all elements.
        project: How `hessian(projected=True)` and Newton's method treat an element's negative
            eigenvalues: None leaves them, "abs" flips them, and "clamp" makes them zero.
    """

    stats: Stats | None = None  # The work of the latest `minimize`, and of its derivatives.

    def __init__(
        self, function: Callable[..., ArrayLike], *arguments: object, project: str | None = None
    ) -> None:
        if not callable(function):
            raise DataError(f"an energy starts with the function of one element, not {function!r}.")
        if not isinstance(project, str | None) or project not in PROJECTIONS:
            raise DataError(f'project={project!r} is unknown. Choose None, "abs" or "clamp".')
        term = EnergyTerm(function, arguments, project)
        if not term.fields or any(isinstance(argument, Connectivity) for argument in arguments):
            raise DataError(
                f"the energy {term.name} needs fields among its arguments, and no bare "
                "connectivity. Pass rd.Field(array), or field[connectivity]."
            )
        self.terms: tuple[EnergyTerm, ...] = (term,)

    @staticmethod
    def _of(terms: Sequence[EnergyTerm]) -> "Energy":
        total = object.__new__(Energy)
        total.terms = tuple(terms)
        return total

    def __add__(self, other: "Energy | int") -> "Energy":
        if isinstance(other, int) and other == 0:  # As `sum` starts.
            return self
        if not isinstance(other, Energy):
            return NotImplemented
        return Energy._of(self.terms + other.terms)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"Energy({' + '.join(term.name for term in self.terms)})"

    def value(self) -> Any:
        """The energy, at the fields' present values."""
        traced = TracedEnergy(self.terms)
        return traced.evaluate(traced.assembly, ())

    def gradient(self, field: Field) -> Any:
        """The derivative by a field, shaped like its value."""
        traced = TracedEnergy(self.terms, field)
        return traced.evaluate(traced.assembly.gradient(0), field._shape)

    def hessian(self, field: Field, projected: bool = False) -> sparse.csr_array:
        """The second derivative by a field, as a SciPy CSR array over its flattened value.

        If `projected`, each term's elements are projected as that term asked.
        """
        return self._matrix("hessian", field, field, projected)

    def mixed(self, field: Field, other: Field) -> sparse.csr_array:
        """The derivative of `gradient(field)` by `other`, as a SciPy CSR array."""
        return self._matrix("mixed", field, other, False)

    @within_memory
    def _matrix(self, what: str, field: Field, other: Field, projected: bool) -> sparse.csr_array:
        traced = TracedEnergy(self.terms, field, other)
        gradient, block = traced.assembly.gradient(0), (field.width, other.width)
        jacobian = AssembledJacobian(gradient, traced.numbers[other], block, square=field is other)
        return jacobian.by_rows(traced.plain(what), projected)

    def product(self, field: Field, vector: ArrayLike, other: Field | None = None) -> Any:
        """`hessian(field) @ vector`, or `mixed(field, other) @ vector`, without the matrix.

        The result is shaped like `field.value`, and is differentiable.
        """
        other = field if other is None else other
        traced = TracedEnergy(self.terms, field, other)
        direction = operand(real_array(vector, "a product"))
        if len(direction) != len(traced.operands[traced.numbers[other]]):
            raise DataError(
                f"the vector has {len(direction)} entries. Give one for each of {other}'s."
            )
        product = traced.assembly.gradient(0).pushed([traced.numbers[other]])
        return traced.evaluate(product, field._shape, direction)

    @within_memory
    def minimize(self, field: Field, fixed: ArrayLike | Set[int] | None = None) -> Any:
        """The value of a field at the local minimum that is reached from its present one.

        Args:
            field: What to vary. It is not changed.
            fixed: What stays at its present value: indices of rows, or a mask of rows or entries.
        """
        mask = fixed_entries(fixed, field._shape) if isinstance(field, Field) else None
        found = solve_equilibrium(self.terms, field, fixed=mask)
        self.stats = found.stats
        return found.x
