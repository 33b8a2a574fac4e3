"""Validation of users' numbers and indices, traced or plain, and the words for its messages."""

from collections.abc import Iterable, Sized
from numbers import Real
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, MeshError, first_few
from ..trace.array import Traced, asarray, concrete, map_traced


class DoubtfulModel(UserWarning, RuntimeWarning):
    """A result that may be unphysical. Optimisers hold it back at the points that they reject."""


def present(value: ArrayLike) -> np.ndarray:
    """The numbers that a value holds now, cut off from derivatives and replays."""
    return np.asarray(map_traced(Traced.peek, value), float)


def numbers(value: ArrayLike | None, name: str, error: type[Exception] = DataError) -> Any:
    """A copy of `value` as floats, traced if it is."""
    try:
        if value is None or (isinstance(value, np.ndarray) and value.dtype.kind == "c"):
            raise TypeError
        return asarray(value).copy()
    except (TypeError, ValueError):
        raise error(f"`{name}` must be an array of real numbers, not {value!r:.60}.") from None


def positive(value: ArrayLike, name: str, or_zero: bool = False) -> Any:
    """One finite number, traced if it is."""
    number = numbers(value, name)
    if number.shape or not (number >= 0 if or_zero else number > 0) or not number < np.inf:
        sign = "zero or a positive" if or_zero else "a positive"
        raise DataError(f"`{name}` must be {sign}, finite number, not {present(number)}.")
    return number[()]


def count(value: object, name: str) -> int:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else 0.0
    if number < 1 or not number.is_integer():
        raise DataError(f"`{name}` must be a whole number from 1 up, not {value!r:.60}.")
    return int(number)


def vector(value: ArrayLike, name: str, dimension: int = 3) -> Any:
    """A finite number for each axis."""
    array = _in_plane(numbers(value, name), name, dimension)
    if array.shape != (dimension,) or not np.all(np.isfinite(array)):
        raise DataError(
            f"`{name}` must be a finite vector, such as {(0, -1, 0)[:dimension]}, not "
            f"{present(array)!s:.60}."
        )
    return array


def vectors(value: ArrayLike, name: str, count: int, dimension: int, noun: str = "vertex") -> Any:
    """Finite numbers, broadcast to a vector for each of `count` things."""
    given = numbers(value, name)
    array = _in_plane(given, name, dimension)
    try:
        array = np.broadcast_to(array, (count, dimension))
    except ValueError:
        raise DataError(
            f"`{name}` has shape {given.shape}. Give one vector, shaped ({dimension},), or one for "
            f"each {noun}, shaped ({count}, {dimension})."
        ) from None
    if not np.all(np.isfinite(array)):
        rows = np.flatnonzero(~np.isfinite(present(array)).all(axis=1))
        raise DataError(f"`{name}` is not finite at {some(noun, rows)}.")
    return array


def _in_plane(array: np.ndarray, name: str, dimension: int) -> np.ndarray:
    """In a plane, a vector may come with a z that is zero."""
    if dimension == 3 or array.shape[-1:] != (3,):
        return array
    if np.any(array[..., 2] != 0):
        raise DataError(f"`{name}` has a part along z, which a plane body cannot take. Make it 0.")
    return array[..., :2]


def indices(
    value: ArrayLike, name: str, kind: str, count: int, width: int | EllipsisType | None = None
) -> np.ndarray:
    """A read-only array of indices of `count` things of this kind.

    It is flat unless there is a `width` of its rows, for which `...` stands for any.
    """
    columns = "k" if width is ... else width
    shape = "a list of integers" if width is None else f"integers shaped (m, {columns})"
    try:
        given = np.asarray(concrete(value))
    except ValueError:
        raise MeshError(f"{name} must be {shape}, but its rows differ in length.") from None
    if width is ...:
        width = given.shape[-1] if given.ndim else 0
    if given.size == 0:
        given = np.empty((0,) if width is None else (0, width), np.intp)
    if given.dtype.kind not in "iuf" or (width is not None and given.shape[1:] != (width,)):
        raise MeshError(f"{name} must be {shape}, not {given.dtype} shaped {given.shape}.")
    if width is None:
        given = given.ravel()
    wrong = (given < 0) | (given >= count)
    if given.dtype.kind == "f":
        wrong |= given != np.round(given)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        row = "" if width is None else f"Row {place[0]} of "
        raise MeshError(
            f"{row}{name} refers to {kind} {given[place]}, which is out of range: indices are "
            f"whole numbers from 0 to {count - 1}."
        )
    return frozen(given.astype(np.intp))


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


_PLURALS = {"vertex": "vertices", "tetrahedron": "tetrahedra", "hexahedron": "hexahedra"}


def plural(noun: str) -> str:
    return _PLURALS.get(noun, noun + "s")


def some(noun: str, items: Sized) -> str:
    """A noun and the first few of its indices, as in "vertices 3, 4 and 9"."""
    return f"{noun if len(items) == 1 else plural(noun)} {first_few(items)}"


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that a mesh lacks."""
    names = ", ".join(map(repr, known))
    choices = f"Choose from {names}." if names else "It has none."
    return f"The mesh has no {kind} {name!r}. {choices}"
