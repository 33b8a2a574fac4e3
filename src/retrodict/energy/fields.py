"""`rd.Field` and `rd.Connectivity`: values on a mesh, and the rows that each element reads."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, MeshError
from ..graph.graph import CONSTANT, ONE, Floats
from ..graph.structure import ASSUME, Node
from ..linalg.solve import real_array
from ..trace.array import Traced, asarray, concrete, has_traced
from ..trace.tape import active
from .assembly.connectivity import Basis, Finder, IndexTable
from .assembly.vectors import Operand


class _Condition(Node):
    """A condition outside the graph, as a node, so that each replay can test it."""

    size = 1

    def __init__(self, condition: Callable[[], bool]) -> None:
        self.condition = condition

    def value(self, *operands: Floats) -> float:
        return float(self.condition())


class _Settable:
    """An object whose contents can be set. A replay assumes those that it read."""

    _seen: Hashable = None
    _born: object

    def _mark_set(self) -> None:
        tape = active()
        born = vars(self).setdefault("_born", tape and tape.call)  # The recorded call that made it.
        if tape is not None and born is not tape.call:
            tape.replayable = False  # A replay would not store the new contents.

    def _state(self) -> Hashable:
        """Equal at two moments only if the contents are."""
        raise NotImplementedError

    def _guard(self) -> None:
        """Call at each reading of the contents."""
        if (tape := active()) is None or tape.call is None or self._born is tape.call:
            return
        if (state := self._state()) != self._seen:  # Readings of the same contents share a copy.
            self._seen = state
        seen = self._seen
        unchanged = _Condition(lambda: self._state() == seen)
        tape.graph.append(ASSUME, (unchanged(tape.graph, ONE),), 0)


class Connectivity(_Settable):
    """For each element, the rows of a field that it reads: `field[connectivity]`.

    Args:
        indices: Whole numbers, with a row for each element. `.indices` can be set later, to any
            number of rows.
    """

    def __init__(self, indices: ArrayLike) -> None:
        self._shape: tuple[int, ...] = ()
        self.indices = indices

    @property
    def indices(self) -> Any:
        return (rows := self.read().indices).reshape(len(rows), *self._shape)

    @indices.setter
    def indices(self, indices: ArrayLike) -> None:
        try:
            array = np.asarray(concrete(indices))
        except ValueError:
            raise MeshError(
                "the rows of a connectivity differ in length. Make one for each kind of element."
            ) from None
        if array.shape == (0,):
            array = np.empty((0, *self._shape), int)
        if array.ndim == 0 or 0 in array.shape[1:] or (array.size and array.dtype.kind not in "iu"):
            raise MeshError(
                f"a connectivity needs a row of integers for each element, and got {array.dtype} "
                f"of shape {array.shape}. Convert whole numbers with .astype(int)."
            )
        rows = array.reshape(len(array), int(np.prod(array.shape[1:])))
        if rows.size and not 0 <= rows.min() <= rows.max() < 2**31:
            element, corner = np.argwhere((rows < 0) | (rows > np.int64(2**31 - 1)))[0]
            raise MeshError(
                f"element {element} of a connectivity has the index {rows[element, corner]}, "
                "which is out of range. Number the rows from 0."
            )
        self._table, self._shape = IndexTable(rows), array.shape[1:]
        self._mark_set()

    def __len__(self) -> int:
        return len(self.read().indices)

    def __repr__(self) -> str:
        return f"Connectivity(shape={(len(self._table.indices), *self._shape)})"

    def read(self) -> IndexTable:
        """The indices of this moment."""
        self._guard()
        return self._table

    def _state(self) -> Hashable:
        return self._table, self._shape


class Field(_Settable):
    """Numbers that an energy depends on, with a row for each vertex, or each element.

    Under `rd.jit`, a function that reads a field is traced again if the field has changed. One that
    sets a field which it did not make is not replayed.

    Args:
        value: An array, which is copied, and may be a differentiated one. `.value` can be set.
        shared: If true, every element is given the whole value rather than a row of it.
    """

    _value: Any

    def __init__(self, value: ArrayLike, shared: bool = False) -> None:
        self.shared = shared
        self.value = value

    @property
    def value(self) -> Any:
        self._guard()
        return self._present()

    @value.setter
    def value(self, value: ArrayLike) -> None:
        array = real_array(value, "a field")
        if array.ndim == 0 and not self.shared:
            raise DataError(
                "a field has a row for each vertex or element, and this is one number. "
                "Write rd.Field(value, shared=True), or pass the number itself."
            )
        self._value = array.__copy__()
        self._mark_set()

    def _present(self) -> Any:
        """Without an assumption. A value left over from a finished trace becomes a plain one."""
        if isinstance(self._value, Traced) and not self._value.tape.open:
            self._value = np.array(self._value.peek(), float)
        return self._value

    def _state(self) -> Hashable:
        value = self._present()
        return object() if has_traced(value) else (value.shape, value.tobytes())

    @property
    def _shape(self) -> tuple[int, ...]:
        """Without an assumption, for code that also calls `read`."""
        return self._value.shape

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._shape if self.shared else self._shape[1:]

    @property
    def width(self) -> int:
        """How many numbers a row has."""
        return int(np.prod(self.row_shape))

    def __getitem__(self, connectivity: Connectivity) -> "Gathered":
        if self.shared or not isinstance(connectivity, Connectivity):
            raise DataError(
                "only a field with rows can be indexed, and only by an rd.Connectivity. Write "
                "field[rd.Connectivity(indices)], or field.value[indices] for its numbers."
            )
        return Gathered(self, connectivity)

    def __repr__(self) -> str:
        return f"Field(shape={self._shape}{', shared=True' * self.shared})"

    def read(self) -> Operand:
        """The value of this moment, flat."""
        if self.width == 0:
            raise DataError(f"the rows of {self} are empty. Give each at least one number.")
        return operand(self.value)


class DynamicConnectivity(Connectivity):
    """A connectivity that a finder chooses from the values of `fields`, whenever it is read."""

    def __init__(
        self, finder: Finder, fields: Sequence[Field], name: str, shape: tuple[int, ...] = ()
    ) -> None:
        super().__init__(np.zeros((1, *shape), int))  # One element, as an example for tracing.
        self.finder, self.fields, self.name = finder, fields, name
        self._shapes = [field._shape for field in fields]

    def check(self, what: str) -> None:
        """Raise unless the finder, which is native code, can search the fields as they are now."""
        for field, shape in zip(self.fields, self._shapes, strict=True):
            if field._shape != shape:
                raise DataError(
                    f"{what} was made for a field shaped {shape}, which is now shaped "
                    f"{field._shape}. Make the energy again for another mesh."
                )
            if not has_traced(value := field._present()) and not np.isfinite(value).all():
                row = np.argwhere(~np.isfinite(value))[0, :1].sum()
                raise DataError(f"{what} reads a field that is not finite in row {row}.")


class Gathered(NamedTuple):
    """`field[connectivity]`, as an argument of an energy.

    With a `basis`, the energy is a sum over quadrature points, which read the rows through it.
    Every gathered argument then needs one, and a bare field has a row for each point.
    """

    field: Field
    connectivity: Connectivity
    basis: Basis | None = None


def operand(value: ArrayLike) -> Operand:
    """A flat copy of an array: its slots if it is traced, and otherwise its numbers."""
    array = asarray(value)
    if not isinstance(array, Traced):
        return array.flatten()
    return array.array.flatten() if array.level > CONSTANT else np.array(array.peek()).flatten()
