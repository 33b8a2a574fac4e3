"""`to_jax`: a function that calls our solvers, as a callback with a derivative rule."""

import math
from collections.abc import Callable
from functools import partial, wraps
from itertools import compress
from typing import Any

import numpy as np

from ..errors import DataError, SolveError
from ..transforms.jit import forget_oldest
from ..transforms.trials import REJECTED
from .bridge import Arrays, Bridge, Layout, checked, doubles, framework

MOST_FORWARD = 15  # Numbers in the arguments, up to which one solve gives the whole Jacobian.
_GUESSES = (1.0, 0.1, 0.0)  # Values for arguments that JAX has not yet given any.
_STATIC = (str, bytes, int)  # Python's own, such as a count, reach the function as they are.


def to_jax(f: Callable[..., Any], example: tuple[Any, ...] | None = None) -> Callable[..., Any]:
    """`f` as a function that JAX can differentiate, under `jit`, `grad` and `vmap`.

    It runs on the CPU in float64. Where a solve fails, its values and derivatives are NaN. Any
    other error is raised.

    Args:
        f: NumPy code that takes and returns numbers, arrays, or tuples, lists and dicts of them.
            JAX assumes that it depends on nothing else. Wrapped in `rd.jit`, it is much faster.
        example: Valid arguments, from which to find the shapes of the results. Without it they
            are found from the first call, or under `jit` and `vmap` from guesses such as all ones.
    """
    jax, f = framework("jax"), checked(f)
    if not isinstance(example, tuple | None):
        raise DataError("`example` is a tuple of the function's arguments. For one, write (x,).")
    known: dict[Any, Callable[..., Any]] = {}

    @wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        leaves = [x if _is_static(x) else _as_array(jax, x) for x in leaves]
        kinds = [(type(x), x) if _is_static(x) else (x.shape, x.dtype) for x in leaves]
        key = tree, *kinds, jax.dtypes.canonicalize_dtype(float)
        if (function := known.get(key)) is None:
            function = known[key] = _Call(jax, f, tree, leaves, example).function()
            forget_oldest(known)
        return function(leaves)

    return wrapped


def _is_static(leaf: Any) -> bool:
    return isinstance(leaf, _STATIC) or callable(leaf)


def _as_array(jax: Any, leaf: Any) -> Any:
    try:
        array = jax.numpy.asarray(leaf)
    except TypeError:
        array = None
    if array is None or jax.numpy.iscomplexobj(array):
        raise DataError(f"The arguments must be real numbers or arrays of them, not {leaf!r:.60}.")
    return array


class _Call:
    """The function for arguments of one signature."""

    def __init__(self, jax: Any, f: Any, tree: Any, leaves: list[Any], example: Any) -> None:
        self.jax = jax
        arrays = [i for i, leaf in enumerate(leaves) if not _is_static(leaf)]
        self.floats = [i for i in arrays if jax.numpy.issubdtype(leaves[i].dtype, np.floating)]
        self.others = [i for i in arrays if i not in self.floats]
        static = [leaf if _is_static(leaf) else None for leaf in leaves]

        def build(varied: Arrays, rest: Arrays) -> Any:
            given = dict(zip(self.floats + self.others, varied + rest, strict=True))
            return jax.tree.unflatten(tree, [given.get(i, x) for i, x in enumerate(static)])

        self.bridge = Bridge(f, build)
        self.structure, shapes = self._layout(leaves, example)
        self.dtype = jax.dtypes.canonicalize_dtype(float)
        self.results = tuple(jax.ShapeDtypeStruct(shape, self.dtype) for shape in shapes)
        self.inputs = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._parted(leaves)[0])

    def _parted(self, leaves: list[Any]) -> tuple[Arrays, Arrays]:
        return tuple(leaves[i] for i in self.floats), tuple(leaves[i] for i in self.others)

    def _layout(self, leaves: list[Any], example: Any) -> Layout:
        """From the example if it is of this signature; else from the arguments, or guesses."""
        jax, arrays = self.jax, self.floats + self.others
        samples = [] if example is None else jax.tree.leaves(example)
        if example is not None and len(samples) != len(leaves):  # A list of numbers is an array.
            samples = jax.tree.leaves(example, lambda x: type(x) is list)
        if len(samples) == len(leaves) and all(
            np.shape(samples[i]) == leaves[i].shape for i in arrays
        ):
            return self.bridge.layout(*_plain(*self._parted(samples)))

        # Outside `jit`, this leaves the plain value of what is being differentiated.
        leaves = [jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x for x in leaves]

        def guessed(leaf: Any, guess: float, always: bool) -> Any:
            if _is_static(leaf) or not (always or isinstance(leaf, jax.core.Tracer)):
                return leaf
            return np.full(leaf.shape, guess, leaf.dtype)

        failure = None
        for always, guess in ((always, g) for always in (False, True) for g in _GUESSES):
            try:
                tried = [guessed(leaf, guess, always) for leaf in leaves]
                return self.bridge.layout(*_plain(*self._parted(tried)))
            except (*REJECTED, IndexError) as error:
                failure = failure or error
        raise DataError(
            f"The shapes of the function's results are not known, because it fails ({failure}). "
            "Pass valid arguments of these shapes: rd.to_jax(f, example=(x, ...))."
        ) from failure

    def _on_host(self, method: Callable[..., Any], shapes: Any, *arguments: Arrays) -> Any:
        """`method` of the bridge, with results of these shapes, or NaN where a solve fails."""
        tree = self.jax.tree

        def call(varied: Arrays, rest: Arrays, *more: Arrays) -> Any:
            varied, rest = _plain(varied, rest)
            try:
                results = method(varied, rest, *(tuple(map(doubles, part)) for part in more))
            except (SolveError, DataError) as error:
                # A solve that refuses an argument of NaN, as a sampler may draw, has failed too.
                if isinstance(error, DataError) and all(np.isfinite(x).all() for x in varied):
                    raise
                return tree.map(lambda like: np.full(like.shape, np.nan, like.dtype), shapes)
            return tree.map(_cast, shapes, results)

        return self.jax.pure_callback(call, shapes, *arguments, vmap_method="sequential")

    def function(self) -> Callable[[list[Any]], Any]:
        few = min(_size(self.inputs), MOST_FORWARD * _size(self.results)) <= MOST_FORWARD
        # Compiled, so that JAX does not compile the callback anew at each call outside its `jit`.
        compiled = self.jax.jit(self._by_jacobian() if few else self._by_adjoint())
        return lambda leaves: self.structure.build(compiled(*self._parted(leaves)))

    def _by_jacobian(self) -> Callable[..., Any]:
        """One solve serves both of JAX's modes."""
        jax, values = self.jax, partial(self._on_host, self.bridge.values, self.results)

        def rule(primals: tuple[Arrays, Arrays], tangents: tuple[Arrays, Arrays]) -> Any:
            # Data get no derivative: an infinite one would turn their zero tangent into NaN.
            on = tuple(not isinstance(t, jax.custom_derivatives.SymbolicZero) for t in tangents[0])
            moving = list(compress(tangents[0], on))
            slopes = tuple(
                tuple(jax.ShapeDtypeStruct(y.shape + t.shape, self.dtype) for t in moving)
                for y in self.results
            )
            jacobians = partial(self.bridge.jacobians, on=on)
            results, rows = self._on_host(jacobians, (self.results, slopes), *primals)
            pushed = [
                sum(
                    jax.numpy.tensordot(J, t.astype(self.dtype), t.ndim)
                    for J, t in zip(row, moving, strict=True)
                )
                for row in rows
            ]
            return results, tuple(pushed)

        function = jax.custom_jvp(lambda varied, rest: values(varied, rest))
        function.defjvp(rule, symbolic_zeros=True)
        return function

    def _by_adjoint(self) -> Callable[..., Any]:
        values = partial(self._on_host, self.bridge.values, self.results)
        pulled = partial(self._on_host, self.bridge.pulled, self.inputs)
        function = self.jax.custom_vjp(lambda varied, rest: values(varied, rest))
        function.defvjp(
            lambda *given: (values(*given), given),
            lambda given, seeds: (pulled(*given, seeds), None),
        )
        return function


def _size(arrays: Arrays) -> int:
    return sum(math.prod(array.shape) for array in arrays)


def _plain(varied: Arrays, rest: Arrays) -> tuple[Arrays, Arrays]:
    return tuple(doubles(x)[()] for x in varied), tuple(np.array(x)[()] for x in rest)


def _cast(like: Any, value: Any) -> np.ndarray:
    if np.shape(value) != like.shape:
        raise DataError(
            f"A result of the function has shape {np.shape(value)}, and had {like.shape} for other "
            "arguments of the same shapes. JAX needs fixed shapes: give the solve a `t_eval`."
        )
    with np.errstate(over="ignore"):
        return np.asarray(value, like.dtype)
