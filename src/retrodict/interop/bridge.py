"""A user's function on plain arrays, as another framework calls it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np

from ..errors import DataError, Error, SolveError, TraceError, warn
from ..graph.graph import Floats
from ..trace.adapt import adapt
from ..trace.array import has_traced, lift
from ..transforms.derivatives import value_and_jacobian, vjp
from ..transforms.jit import is_jitted, jit
from ..transforms.trees import Structure, flatten, real_array
from ..transforms.trials import failed_solve, held_warnings

Arrays = tuple[Any, ...]
Layout = tuple[Structure, tuple[tuple[int, ...], ...]]  # Of results: their tree and their shapes.


def framework(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise Error(
            f"rd.to_{name} needs {name}, which is missing. Install Retrodict's `{name}` extra."
        ) from None


@contextmanager
def strictly() -> Iterator[None]:
    """Raise SolveError for a failed solve, which outside a derivative would only warn."""
    with held_warnings() as held:
        try:
            yield
        except Exception as error:  # It may come of the failed solve's short arrays.
            if isinstance(error, TraceError) or not failed_solve(held):
                raise
    if message := failed_solve(held):
        raise SolveError(message)
    for warning in held:
        warn(str(warning), type(warning))


class Bridge:
    """`f` as a function of two tuples of leaves: those to differentiate by, and the others.

    Its results are a tuple of arrays too. If `f` is jitted, so are its derivatives.

    Args:
        build: Makes `f`'s positional and keyword arguments from the two tuples.
    """

    def __init__(self, f: Callable[..., Any], build: Callable[[Arrays, Arrays], Any]) -> None:
        self._f, self._build, self.frozen = f, build, is_jitted(f)
        self.structure = Structure()  # Of the last results.
        keep = jit if self.frozen else lambda function: function
        self._jacobian = keep(value_and_jacobian(self._by_some))
        self._pulled = keep(lambda varied, rest, seeds: self.vjp(varied, rest)[1](seeds)[0])

    def _leaves(self, varied: Arrays, rest: Arrays) -> Arrays:
        given, tree = flatten(self._build(varied, rest))
        args, kwargs = tree.build([_stacked(x) if type(x) is list else x for x in given])
        leaves, self.structure = flatten(adapt(self._f)(*args, **kwargs))
        return tuple([real_array(leaf, "The function's results") for leaf in leaves])

    def _by_some(self, some: Arrays, varied: Arrays, rest: Arrays, on: tuple[bool, ...]) -> Arrays:
        taken = iter(some)
        merged = [next(taken) if moves else x for x, moves in zip(varied, on, strict=True)]
        return self._leaves(tuple(merged), rest)

    def values(self, varied: Arrays, rest: Arrays) -> Arrays:
        with strictly():
            return self._leaves(varied, rest)

    def layout(self, varied: Arrays, rest: Arrays) -> Layout:
        shapes = tuple(map(np.shape, self.values(varied, rest)))
        return self.structure, shapes

    def jacobians(self, varied: Arrays, rest: Arrays, on: tuple[bool, ...]) -> Any:
        """The results and, for each, its derivative by each varied leaf that is `on`."""
        return self._jacobian(tuple(compress(varied, on)), varied, rest, on)

    def vjp(self, varied: Arrays, rest: Arrays) -> tuple[Arrays, Callable[[Arrays], Any]]:
        return vjp(lambda varied: self._leaves(varied, rest), varied)

    def pulled(self, varied: Arrays, rest: Arrays, cotangents: Arrays) -> Arrays:
        """The cotangents of the varied leaves. It solves forwards again."""
        return self._pulled(varied, rest, cotangents)


def _stacked(numbers: list[Any]) -> Any:
    """A list of numbers is an array, as in `rd.grad`."""
    return lift(numbers) if has_traced(numbers) else np.array(numbers)


def checked(f: Any) -> Callable[..., Any]:
    if not callable(f):
        raise DataError(f"Pass the function itself, not {f!r:.60}.")
    return f


def doubles(array: Any) -> Floats:
    """A float64 copy, which the user's code may change."""
    return np.array(array, dtype=float)
