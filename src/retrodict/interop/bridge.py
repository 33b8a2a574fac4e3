"""A user's function on flat tuples of plain arrays, as another framework's autograd calls it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, Error, SolveError
from ..graph.graph import Floats
from ..graph.structure import Stale
from ..trace.array import Array, has_traced, lift
from ..trace.python.adapt import adapt
from ..trace.tape import current
from ..transforms.derivatives import value_and_jacobian, vjp
from ..transforms.jit import is_jitted, jit, replayed
from ..transforms.traces import STATIC, Trace
from ..transforms.trees import TreeDef, flatten, real_array
from ..transforms.trials import strictly

Arrays = tuple[np.ndarray, ...]
Pullback = Callable[[Arrays], Arrays]
Builder = Callable[[Arrays, Arrays], tuple[tuple[object, ...], dict[str, object]]]
Shapes = tuple[TreeDef, tuple[tuple[int, ...], ...]]  # Of results: their tree and their shapes.


def framework(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise Error(
            f"rd.to_{name} needs {name}, which is missing. Install Retrodict's `{name}` extra."
        ) from None


class Bridge:
    """`f` as a function of two tuples of leaves: those to differentiate by, and the others.

    Its results are a tuple of arrays too. If `f` is jitted, so are its derivatives.

    Args:
        build: Makes `f`'s positional and keyword arguments from the two tuples.
    """

    def __init__(self, f: Callable[..., object], build: Builder) -> None:
        self.f, self._build = f, build  # `jit` watches the public attributes of our objects.
        self._replays = False
        self._structure = TreeDef()  # Of the last results.
        keep = jit if is_jitted(f) else lambda function: function
        self._jacobian = keep(value_and_jacobian(self._by_some))
        self._pulled = keep(lambda varied, rest, seeds: self.vjp(varied, rest)[1](seeds))

    structure = property(lambda self: self._structure)
    replays = property(lambda self: self._replays, doc="Whether `f` has proved to be replayable.")

    def _arguments(
        self, varied: Arrays, rest: Arrays
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        given, tree = flatten(self._build(varied, rest))
        return tree.build([_stacked(x) if type(x) is list else x for x in given])

    def _flat(self, results: object) -> Arrays:
        leaves, self._structure = flatten(results)
        return tuple([real_array(leaf, "The function's results") for leaf in leaves])

    def _leaves(self, varied: Arrays, rest: Arrays) -> Arrays:
        args, kwargs = self._arguments(varied, rest)
        return self._flat(adapt(self.f)(*args, **kwargs))

    def _by_some(self, some: Arrays, varied: Arrays, rest: Arrays, on: tuple[bool, ...]) -> Arrays:
        taken = iter(some)
        merged = [next(taken) if moves else x for x, moves in zip(varied, on, strict=True)]
        return self._leaves(tuple(merged), rest)

    def values(self, varied: Arrays, rest: Arrays) -> Arrays:
        with strictly():
            return self._leaves(varied, rest)

    def shapes(self, varied: Arrays, rest: Arrays) -> Shapes:
        shapes = tuple(map(np.shape, self.values(varied, rest)))
        return self._structure, shapes

    def jacobians(self, varied: Arrays, rest: Arrays, on: tuple[bool, ...]) -> Any:
        """The results and, for each, its derivative by each varied leaf that is `on`."""
        return self._jacobian(tuple(compress(varied, on)), varied, rest, on)

    def vjp(self, varied: Arrays, rest: Arrays) -> tuple[Arrays, Pullback]:
        results, pullback = vjp(lambda varied: self._leaves(varied, rest), varied)
        return results, lambda seeds: pullback(seeds)[0]

    def forward(self, varied: Arrays, rest: Arrays) -> tuple[Arrays, Pullback]:
        """As `vjp`, by replays if it can. Whatever changes later, the pullback is of this call."""
        if is_jitted(self.f):
            with suppress(Stale, SolveError):
                results, trace = replayed(self.f, *self._arguments(varied, rest))
                self._replays = True
                return self._flat(results), partial(self._pulled_through, trace, varied, rest)
        return self.vjp(varied, rest)

    def _pulled_through(self, trace: Trace, varied: Arrays, rest: Arrays, seeds: Arrays) -> Arrays:
        if trace.snapshot.unchanged():
            return self.pulled(varied, rest, seeds)

        def as_it_was(varied: Arrays) -> Arrays:
            leaves = flatten(self._arguments(varied, rest))[0]
            arrays = [lift(leaf) for leaf in leaves if not isinstance(leaf, STATIC)]
            return self._flat(trace.inline(current(), arrays))

        return vjp(as_it_was, varied)[1](seeds)[0]

    def pulled(self, varied: Arrays, rest: Arrays, cotangents: Arrays) -> Arrays:
        """The cotangents of the varied leaves. It solves again, with what `f` reads now."""
        return self._pulled(varied, rest, cotangents)


def _stacked(numbers: list[float]) -> Array:
    """A list of numbers is an array, as in `rd.grad`."""
    return lift(numbers) if has_traced(numbers) else np.array(numbers)


def checked(f: object) -> Callable[..., object]:
    if not callable(f):
        raise DataError(f"Pass the function itself, not {f!r:.60}.")
    return f


def doubles(array: ArrayLike) -> Floats:
    """A float64 copy, which the user's code may change."""
    return np.array(array, dtype=float)
