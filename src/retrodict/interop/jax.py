"""`to_jax`: a function that calls our solvers, as a callback with a derivative rule."""

import math
from collections.abc import Callable, Hashable
from functools import partial, wraps
from itertools import compress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError, SolveError, TraceError
from ..trace.snapshot import Snapshot
from ..transforms.cache import BoundedDict
from ..transforms.opaque import same
from ..transforms.trials import REJECTED
from .bridge import Arrays, Bridge, Shapes, checked, doubles, framework

if TYPE_CHECKING:
    from jax import ShapeDtypeStruct

MOST_FORWARD = 15  # Numbers in the arguments, up to which one solve gives the whole Jacobian.
_GUESSES = (1.0, 0.1, 0.0)  # Values for arguments that JAX has not yet given any.
_STATIC = (str, bytes, int)  # Python's own, such as a count, reach the function as they are.


def to_jax(
    f: Callable[..., object], example: tuple[object, ...] | None = None
) -> Callable[..., Any]:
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
    known: BoundedDict[Callable[..., Any]] = BoundedDict()

    @wraps(f, updated=())
    def wrapped(*args: object, **kwargs: object) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        leaves = [x if _is_static(x) else _as_array(jax, x) for x in leaves]
        kinds: list[Any] = [(type(x), x) if _is_static(x) else (x.shape, x.dtype) for x in leaves]
        key: tuple[Hashable, ...] = tree, *kinds, jax.dtypes.canonicalize_dtype(float)
        if (function := known.get(key)) is None:
            function = known[key] = _Specialization(jax, f, tree, leaves, example).function()
        return function(leaves)

    return wrapped


def _is_static(leaf: object) -> bool:
    return isinstance(leaf, _STATIC) or callable(leaf)


def _as_array(jax: ModuleType, leaf: object) -> Any:
    try:
        array = jax.numpy.asarray(leaf)
    except TypeError:
        array = None
    if array is None or jax.numpy.iscomplexobj(array):
        raise DataError(f"The arguments must be real numbers or arrays of them, not {leaf!r:.60}.")
    return array


class _Specialization:
    """The function for arguments of one signature."""

    def __init__(
        self,
        jax: ModuleType,
        f: Callable[..., object],
        tree: object,
        leaves: list[Any],
        example: object,
    ) -> None:
        self.jax = jax
        arrays = [i for i, leaf in enumerate(leaves) if not _is_static(leaf)]
        self.floats = [i for i in arrays if jax.numpy.issubdtype(leaves[i].dtype, np.floating)]
        self.others = [i for i in arrays if i not in self.floats]
        static = [leaf if _is_static(leaf) else None for leaf in leaves]

        def build(varied: Arrays, rest: Arrays) -> Any:
            given = dict(zip(self.floats + self.others, varied + rest, strict=True))
            return jax.tree.unflatten(tree, [given.get(i, x) for i, x in enumerate(static)])

        self.bridge, self.epochs = Bridge(f, build), _Epochs(f)
        self.structure, shapes = self._shapes(leaves, example)
        self.dtype = jax.dtypes.canonicalize_dtype(float)
        self.results = tuple(jax.ShapeDtypeStruct(shape, self.dtype) for shape in shapes)
        self.inputs = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._parted(leaves)[0])

    def _parted(self, leaves: list[Any]) -> tuple[Arrays, Arrays]:
        return tuple(leaves[i] for i in self.floats), tuple(leaves[i] for i in self.others)

    def _shapes(self, leaves: list[Any], example: object) -> Shapes:
        """From the example if it is of this signature; else from the arguments, or guesses."""
        jax, arrays = self.jax, self.floats + self.others
        samples = [] if example is None else jax.tree.leaves(example)
        if example is not None and len(samples) != len(leaves):  # A list of numbers is an array.
            samples = jax.tree.leaves(example, lambda x: type(x) is list)
        if len(samples) == len(leaves) and all(
            np.shape(samples[i]) == leaves[i].shape for i in arrays
        ):
            return self.bridge.shapes(*_plain(*self._parted(samples)))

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
                return self.bridge.shapes(*_plain(*self._parted(tried)))
            except (*REJECTED, IndexError) as error:
                failure = failure or error
        raise DataError(
            f"The shapes of the function's results are not known, because it fails ({failure}). "
            "Pass valid arguments of these shapes: rd.to_jax(f, example=(x, ...))."
        ) from failure

    def _on_host(self, method: Callable[..., object], shapes: object, *arguments: Arrays) -> Any:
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
        """The backward pass solves again, and refuses if `f` is no longer what it was."""
        bridge, epochs = self.bridge, self.epochs

        def forward(varied: Arrays, rest: Arrays) -> tuple[Arrays, float]:
            return epochs.during(partial(bridge.values, varied, rest))

        def backward(varied: Arrays, rest: Arrays, seeds: Arrays, before: Arrays) -> Arrays:
            *results, epoch = before
            if np.isnan(epoch):
                raise SolveError("the forward pass failed.")
            if not epoch or epochs.is_current(float(epoch)):
                if bridge.replays and epoch:
                    return bridge.pulled(varied, rest, seeds)
                again, pullback = bridge.forward(varied, rest)
                if all(
                    map(partial(same, tolerance=1e-6), map(_cast, self.results, again), results)
                ):
                    return pullback(seeds)
            raise TraceError(
                "the function given to rd.to_jax is random, or something that it reads has "
                "changed between the forward and the backward pass. Pass that as an argument."
            )

        def with_residuals(*given: Arrays) -> tuple[Arrays, tuple[Arrays, ...]]:
            epoch = self.jax.ShapeDtypeStruct((), self.dtype)
            results, epoch = self._on_host(forward, (self.results, epoch), *given)
            return results, (*given, (*results, epoch))

        pulled = partial(self._on_host, backward, self.inputs)
        values = partial(self._on_host, bridge.values, self.results)
        function = self.jax.custom_vjp(lambda varied, rest: values(varied, rest))
        function.defvjp(
            with_residuals, lambda kept, seeds: (pulled(*kept[:2], seeds, kept[2]), None)
        )
        return function


class _Epochs:
    """Numbers the periods, from 1, in which nothing that a function can read has changed."""

    def __init__(self, f: Callable[..., object]) -> None:
        self._f, self._epoch, self._snapshot = f, 1, Snapshot(f)

    def is_current(self, epoch: float) -> bool:
        return epoch == self._epoch and self._snapshot.unchanged()

    def during(self, call: Callable[[], Arrays]) -> tuple[Arrays, float]:
        """The results of a call, and its epoch; or 0, if the call itself changes what it reads."""
        if not self._snapshot.unchanged():
            self._epoch, self._snapshot = self._epoch % 2**24 + 1, Snapshot(self._f)  # For float32.
        results = call()
        return results, self._epoch * self._snapshot.unchanged()


def _size(arrays: Arrays) -> int:
    return sum(math.prod(array.shape) for array in arrays)


def _plain(varied: Arrays, rest: Arrays) -> tuple[Arrays, Arrays]:
    return tuple(doubles(x)[()] for x in varied), tuple(np.array(x)[()] for x in rest)


def _cast(like: "ShapeDtypeStruct", value: np.ndarray) -> np.ndarray:
    if np.shape(value) != like.shape:
        raise DataError(
            f"A result of the function has shape {np.shape(value)}, and had {like.shape} for other "
            "arguments of the same shapes. JAX needs fixed shapes: give the solve a `t_eval`."
        )
    with np.errstate(over="ignore"):
        return np.asarray(value, like.dtype)
