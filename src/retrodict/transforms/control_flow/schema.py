"""The schema of a scan's carry, x or y: its tree, and the shape and kind of each leaf.

It is what JAX calls a pytree of abstract values. Every step must keep the same schema.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import DataError, user_place
from ...graph.graph import Indices, joined
from ...trace.array import Array, Traced, has_traced, lift, map_traced
from ...trace.tape import active
from ..trees import TreeDef, flatten

KINDS = "bifc"  # NumPy's kinds of number. Each holds the values of those before it.


class Form(NamedTuple):
    shape: tuple[int, ...]
    kind: str

    @property
    def size(self) -> int:
        """In real numbers."""
        return math.prod(self.shape) * (1 + (self.kind == "c"))


class Schema(NamedTuple):
    tree: TreeDef
    absent: tuple[int, ...]  # The positions of the leaves that are None.
    forms: tuple[Form, ...]  # Of the others.

    @property
    def size(self) -> int:
        return sum(form.size for form in self.forms)

    def split(self, flat: np.ndarray, make: Callable[..., Array]) -> list[Array]:
        """The leaves, each as `make(numbers, shape, kind)`, from one row or from many."""
        arrays, start = [], 0
        for form in self.forms:
            part = flat[..., start : (start := start + form.size)]
            arrays.append(make(part.flatten(), flat.shape[:-1] + form.shape, form.kind))
        return arrays

    def slots(self, arrays: Sequence[Array]) -> Indices:
        """The slots of these leaves in a row, with the kinds that this schema gives them."""
        pairs = zip(map(lift, arrays), self.forms, strict=True)
        return joined(np.ravel(x.slots_as(kind)).view(np.intp) for x, (_, kind) in pairs)

    def build(self, arrays: list[Array]) -> object:
        leaves: list[Array | None] = list(arrays)
        for position in self.absent:
            leaves.insert(position, None)
        return self.tree.build(leaves)

    def __str__(self) -> str:
        texts = [f"<shape {form.shape}>" if form.shape else "<number>" for form in self.forms]
        for position in self.absent:
            texts.insert(position, "None")
        return _spelled(self.tree, texts)

    def promoted(self, other: "Schema", what: str) -> "Schema":
        """The schema that holds the values of both, which may differ only in their kinds."""
        if other == self:
            return self
        if other[:2] != self[:2] or [x[0] for x in other.forms] != [x[0] for x in self.forms]:
            raise DataError(
                f"{user_place()}: {what} of rd.scan changes from {self} to {other}. Every step "
                "must give the same tuples, dicts and shapes. For a result that grows, return one "
                "part of it as y at each step."
            )
        pairs = zip(self.forms, other.forms, strict=True)
        forms = [Form(a.shape, max(a.kind, b.kind, key=KINDS.index)) for a, b in pairs]
        return self._replace(forms=tuple(forms))


def _spelled(tree: TreeDef, texts: list[str]) -> str:
    if tree.kind is None:
        return texts.pop(0)
    items = [_spelled(child, texts) for child in tree.children]
    if issubclass(tree.kind, dict):
        items = [f"{key!r}: {item}" for key, item in zip(tree.keys, items, strict=True)]
    return f"{tree.kind.__name__}({', '.join(items)})"


def _reordered(tree: object, like: TreeDef) -> object:
    """The same tree, with the keys of its dicts in the order of another's."""
    if isinstance(tree, dict) and like.kind is type(tree) and tree.keys() == set(like.keys):
        pairs = zip(like.keys, like.children, strict=True)
        children = [_reordered(tree[key], child) for key, child in pairs]
    elif isinstance(tree, tuple | list) and like.kind is type(tree):
        if len(tree) != len(like.children):
            return tree
        children = list(map(_reordered, tree, like.children))
    else:
        return tree
    return like._replace(children=(TreeDef(),) * len(children)).build(children)


def arrays_of(tree: object, what: str, like: Schema | None = None) -> tuple[list[Array], Schema]:
    """The leaves that are not None, as traced or plain arrays, and their schema."""
    leaves, structure = flatten(tree)
    if like is not None and structure != like.tree:
        leaves, structure = flatten(_reordered(tree, like.tree))
    arrays = [_array(leaf, what) for leaf in leaves if leaf is not None]
    kinds = [x.kind if type(x) is Traced else x.dtype.kind.replace("u", "i") for x in arrays]
    absent = tuple([i for i, leaf in enumerate(leaves) if leaf is None])
    return arrays, Schema(structure, absent, tuple(map(Form, [x.shape for x in arrays], kinds)))


def _array(leaf: object, what: str) -> Array:
    if has_traced(leaf):
        return lift(leaf) if active() else np.asarray(map_traced(Traced.peek, leaf))
    if isinstance(leaf, np.ndarray) and np.any(getattr(leaf, "mask", False)):
        raise DataError(f"{user_place()}: {what} of rd.scan has masked entries. Fill them first.")
    array = np.asarray(leaf)
    if array.dtype.kind not in "biufc":
        raise DataError(
            f"{user_place()}: {what} of rd.scan must be numbers, arrays or None, in tuples, lists "
            f"and dicts. It holds {leaf!r:.60}."
        )
    return array


def pair(result: object) -> tuple[object, object]:
    """What a step has returned, as its carry and its y."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else "one value"
        raise DataError(
            f"{user_place()}: the step of rd.scan must return (carry, y), and returns "
            f"{'nothing' if result is None else found}. With no y, write `return carry, None`."
        )
    return result[0], result[1]
