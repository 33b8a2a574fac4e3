"""Pytrees, as in JAX: numbers and arrays, in tuples, lists and dicts to any depth."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from ..trace.array import Array, Traced, as_pythons, asarray, is_pythons, lift
from ..trace.python.adapt import adapt
from ..trace.registry import is_labelled
from ..trace.tape import active

_NUMERIC = (np.ndarray, float, Traced, Number, np.bool_)


class TreeDef(NamedTuple):
    """A tree without its leaves."""

    kind: Any = None  # The container's type; None for a leaf.
    keys: tuple[Any, ...] = ()
    children: tuple["TreeDef", ...] = ()

    def build(self, leaves: Sequence[object]) -> Any:
        return self._take(iter(leaves))

    def _take(self, leaves: Iterator[object]) -> Any:
        kind = self.kind
        if kind is None:
            return next(leaves)
        items = [next(leaves) if child is LEAF else child._take(leaves) for child in self.children]
        if kind is tuple:
            return tuple(items)
        if kind is list:
            return items
        if kind is Labels:
            return self.keys[0].on(items[0])
        if issubclass(kind, dict):
            pairs = zip(self.keys, items, strict=True)
            return dict(pairs) if hasattr(kind, "default_factory") else kind(pairs)
        return getattr(kind, "_make", kind)(items)


class Labels:
    """The index and columns of a pandas object of floats, which is a container of one array."""

    def __init__(self, labelled: Any) -> None:
        self.kind, self.axes, self.shape = type(labelled), labelled.axes, labelled.shape
        self.name = {"name": labelled.name} if labelled.ndim == 1 else {}

    def __hash__(self) -> int:
        return hash(self.shape)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and (self.kind, self.name) == (other.kind, other.name)
            and all(a.identical(b) for a, b in zip(self.axes, other.axes, strict=True))
        )

    def on(self, values: Any) -> Any:
        """Values of another shape, such as a Jacobian's, get no labels."""
        if getattr(values, "shape", None) != self.shape or values.dtype.kind != "f":
            return values
        return adapt(self.kind)(values, *self.axes, **self.name)


LEAF = TreeDef()
_ONE_ARGUMENT = TreeDef(tuple, (), (LEAF,))


def _array_shape(items: list[object]) -> tuple[int, ...] | None:
    """The shape of the array that a list of numbers, or of equal such lists, stands for."""
    shapes = {
        _array_shape(item) if type(item) is list else () if _is_number(item) else None
        for item in items
    }
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(items), *inner)


def _is_number(value: object) -> bool:
    return isinstance(value, _NUMERIC) and getattr(value, "ndim", 0) == 0


def is_numeric(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufcO"
    return isinstance(leaf, _NUMERIC) or type(leaf) is list


def flatten(tree: object) -> tuple[list[Any], TreeDef]:
    """The leaves in order, and what rebuilds the tree. A list of numbers is one leaf."""
    if type(tree) is tuple and len(tree) == 1 and type(tree[0]) is np.ndarray:  # The usual call.
        return [tree[0]], _ONE_ARGUMENT
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: object, leaves: list[object]) -> TreeDef:
    kind = type(tree)
    if kind is not np.ndarray:
        if isinstance(tree, dict):
            return TreeDef(kind, tuple(tree), tuple([_collect(x, leaves) for x in tree.values()]))
        if isinstance(tree, tuple) or (type(tree) is list and _array_shape(tree) is None):
            return TreeDef(kind, (), tuple([_collect(item, leaves) for item in tree]))
        if is_labelled(tree) and hasattr(tree, "axes") and _holds_floats(tree):
            return TreeDef(Labels, (Labels(tree),), (_collect(asarray(tree), leaves),))
    leaves.append(tree)
    return LEAF


def _holds_floats(labelled: Any) -> bool:
    return all(dtype.kind == "f" for dtype in np.ravel(np.array(labelled.dtypes, object)))


def is_given_as_pythons(leaf: object) -> bool:
    return type(leaf) is list or is_pythons(leaf)


def like_given(python: bool, leaf: Array) -> Any:
    """A leaf as Python's own number or list, if what it stands for is one."""
    if not python:
        return leaf
    return as_pythons(leaf) if type(leaf) is Traced else leaf if leaf.ndim else leaf.item()


def real_array(leaf: Any, what: str) -> Any:
    """A leaf as a real array, traced or plain."""
    if isinstance(leaf, Traced) and leaf.kind != "c" and leaf.tape is active():
        return lift(leaf)
    if isinstance(leaf, np.ndarray) and np.any(getattr(leaf, "mask", False)):
        raise DataError(f"{what} include a masked array, whose mask would be lost. Fill it first.")
    try:
        if leaf is not None and not isinstance(leaf, str) and not np.iscomplexobj(leaf):
            return asarray(leaf)
    except (TypeError, ValueError):
        pass
    raise DataError(
        f"{what} must be real numbers, arrays, or tuples, lists and dicts of them, "
        f"not {leaf!r:.60}."
    )


def ravel(tree: object, what: str = "the values") -> tuple[Any, Callable[..., Any]]:
    """All numbers of a tree in one vector, and a function from such a vector back to a tree.

    With `as_given`, that function gives Python's own numbers where the tree had them.
    """
    leaves, structure = flatten(tree)
    arrays = [real_array(leaf, what) for leaf in leaves]
    shapes = [(array.size, array.shape) for array in arrays]
    pythons = [is_given_as_pythons(leaf) for leaf in leaves]

    def unravel(vector: Array, as_given: bool = False) -> Any:
        parts, start = [], 0
        for size, shape in shapes:
            parts.append(vector[start : start + size].reshape(shape) if shape else vector[start])
            start += size
        return structure.build(list(map(like_given, pythons, parts)) if as_given else parts)

    if len(arrays) == 1:
        return arrays[0].flatten(), unravel
    return np.concatenate([np.empty(0), *[array.ravel() for array in arrays]]), unravel
