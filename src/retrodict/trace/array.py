"""Traced values, like JAX's tracers: what users' code holds in place of numbers and arrays."""

import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..errors import is_library, warn
from ..graph.graph import CONSTANT, ONE, SYMBOLIC
from ..graph.operations import ADD, DIV, EQ, MUL, SUB
from ..graph.structure import ASSUME
from .blame import as_python_would, blamed
from .elastic import Elastic
from .operators import binary, operators, unary
from .registry import is_labelled, method_replacement, rule
from .slots import DTYPES, PAIR, laid_out_like, owner_of, paired, same_view, unpack
from .substitutes import Deferred
from .tape import OPAQUE, Tape, active, refuse, using
from .text import UNKNOWN, spelled

_NUMBERS = {float: "f", np.float64: "f", int: "i", np.int64: "i", bool: "b", np.bool_: "b"}
_LIST = "this changes the length of an argument that was given as a list, and is traced as an array"
_NO_VALUE = "depends on the time or the state, which have no value while a model is traced"


class Traced:
    """A number or an array, as slots of a graph.

    `slots` is an int for a real scalar, and otherwise an array that is viewed, copied and
    assigned exactly as the plain array would be. For `kind` "c" its entries are pairs; the other
    kinds are NumPy's "f", "i" and "b". One made by `stretching` gets `slots` when they are read.
    If `python` is set, it stands for Python's own number or list, and not for NumPy's.
    """

    __slots__ = ("__weakref__", "elastic", "kind", "python", "slots", "tape")
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000

    def __init__(self, tape: Tape, slots: Any, kind: str = "f") -> None:
        if type(slots) is not int and slots.ndim == 0:
            slots = np.array(slots) if kind == "c" else int(slots)
        self.tape = tape
        self.slots = slots
        self.kind = kind
        self.python = False
        self.elastic: Elastic | None = None
        if tape.live is not None:
            tape.live[id(self)] = weakref.ref(self)

    @property
    def array(self) -> np.ndarray:
        """The slots as an array, even for a scalar."""
        return np.asarray(self.slots)

    @property
    def flat_slots(self) -> np.ndarray:
        """All slots in a row; for a complex value, real and imaginary parts alternate."""
        flat = self.array.ravel()
        return flat.view(np.intp) if self.kind == "c" else flat

    def slots_as(self, kind: str) -> Any:
        """The slots, fit to be stored beside those of a value of this kind."""
        return paired(self.slots, 0) if kind == "c" and self.kind != "c" else self.slots

    @property
    def level(self) -> int:
        return self.tape.graph.level(self.flat_slots if self.kind == "c" else self.slots)

    def like(self, slots: Any) -> Any:
        return Traced(self.tape, slots, self.kind)

    def peek(self) -> Any:
        """The present value, cut off from derivatives and replays."""
        if self.level == SYMBOLIC:
            raise refuse(
                f"this value {_NO_VALUE}", f"Keep it in NumPy arithmetic and np.where, {OPAQUE}"
            )
        return unpack(self.tape.graph.value(self.flat_slots), self.shape, self.kind)

    def concrete(self) -> Any:
        """The present value, for use as an index, a length or a truth value. Replays check it."""
        paths = self.tape.paths
        if paths is not None and type(self.slots) is int and self.slots in self.tape.joins:
            raise paths.restart(self.tape.joins[self.slots])  # On each path it has a value.
        value = self.peek()
        if self.level > CONSTANT and self.tape.open:
            graph, slots = self.tape.graph, self.flat_slots
            same = graph.apply(EQ, slots, graph.constants(graph.value(slots)))
            graph.append(ASSUME, (same,), 0)
        return value

    def _plain(self, what: str) -> Any:
        level = self.level
        if self.tape.open and level > CONSTANT and (self.kind in "fc" or level == SYMBOLIC):
            raise refuse(
                f"{what} would lose the derivative of a traced value",
                f"Use NumPy's functions on it and build arrays with np.array or np.stack, {OPAQUE}",
            )
        return self.concrete()

    shape: Any = property(
        lambda self: () if type(self.slots) is int else self.slots.shape,
        lambda self, shape: setattr(self, "slots", self.array.reshape(shape)),
    )
    ndim: Any = property(lambda self: 0 if type(self.slots) is int else self.slots.ndim)
    size: Any = property(lambda self: 1 if type(self.slots) is int else self.slots.size)
    dtype: Any = property(lambda self: np.dtype(DTYPES[self.kind]))
    T: Any = property(
        lambda self: (
            stretching(self.elastic.transposed()) if self.elastic else self.like(self.array.T)
        )
    )
    mT: Any = property(lambda self: self.like(self.array.mT))
    real: Any = property(
        lambda self: Traced(self.tape, self.slots["real"]) if self.kind == "c" else self,
        lambda self, value: self.real.__setitem__(..., value),
    )
    imag: Any = property(
        lambda self: Traced(self.tape, self.slots_as("c")["imag"]),
        lambda self, value: self.imag.__setitem__(..., value),
    )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance` in users' code that no hook reaches, the class of the plain value."""
        return Traced if _asked_by_library() else type(specimen(self))

    @property
    def flat(self) -> Any:
        slots = self.array.reshape(-1)
        if not self.array.flags.c_contiguous and self.ndim > 1:
            slots.flags.writeable = False  # A copy, so a write would be lost.
        return self.like(slots)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        if self.elastic and self.elastic.axis:
            return map(self.__getitem__, range(len(self.elastic.slots)))
        if self.ndim == 1 and self.kind != "c" and not self.python:
            return (Traced(self.tape, self.slots.item(i), self.kind) for i in range(len(self)))
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Any:
        if self.python and not self.ndim:
            raise as_python_would(TypeError("a number is not subscriptable"))
        if self.elastic and (picked := self.elastic.pick(key)) is not None:
            return stretching(picked) if type(picked) is Elastic else Traced(self.tape, picked)
        if type(key) is not int and has_traced(key):
            item = attempt(rule(self, "__getitem__"), operator.getitem, self, key)
        else:
            item = Traced(self.tape, self.array[key], self.kind)
        if self.python and type(item) is Traced and type(key) is not tuple and not np.ndim(key):
            return as_pythons(item.__copy__() if type(key) is slice else item)
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self.slots) is int:
            raise TypeError("a scalar does not support item assignment")
        if not self.tape.open:
            raise refuse("an array that is left over from a trace is read-only", "Copy it first")
        if type(key) is not int and has_traced(key):
            attempt(rule(self, "__setitem__"), operator.setitem, self, key, value)
            return
        value = attempt(lift, lambda item: np.array(item, self.dtype), value)
        if self.python and type(key) is slice and value.shape[:1] not in ((), self[key].shape[:1]):
            raise refuse(_LIST, "Take list(p) first")
        if value.kind != self.kind:
            value = converted(value, self.kind)
        if not self.slots.flags.writeable:
            raise refuse(
                "this array is read-only, or stands for a view that tracing cannot write through",
                "Assign into a copy, or into the whole array with one subscript",
            )
        self.tape.touch(self.slots)
        self.slots[key] = value.slots_as(self.kind)

    def __delitem__(self, key: Any) -> None:
        raise refuse(_LIST, "Take list(p) first") if self.python else ValueError("cannot delete")

    def store(self, result: Any) -> Any:
        """Write the result of an in-place operation, or of one with `out=`."""
        if common_kind(self, result := lift(result)) != self.kind:
            raise TypeError(f"cannot cast a result of type {result.dtype} to {self.dtype}")
        self[...] = result
        return self

    def __bool__(self) -> bool:
        if self.python and self.ndim:
            return len(self) > 0
        if self.size != 1:
            return bool(self.array)  # NumPy's own error.
        truth = self if self.kind == "b" or not self.tape.open else self != 0
        if truth.level == SYMBOLIC and self.tape.paths is not None:
            return self.tape.paths.decide(truth.array.item())
        return bool(truth.concrete())

    def __float__(self) -> float:
        return float(self._plain("converting it to a plain number"))

    def __complex__(self) -> complex:
        return complex(self._plain("converting it to a plain number"))

    def __int__(self) -> int:
        return int(unary(np.trunc)(self).concrete() if self.tape.open else self.peek())

    def __index__(self) -> int:
        if self.kind not in "bi" or self.ndim:
            raise TypeError(f"a traced {self.dtype} of shape {self.shape} is not an integer")
        return int(self.concrete())

    def __hash__(self) -> int:
        return hash(self.as_key())

    def as_key(self) -> Any:
        """The present value, unless a cache that it looks up could hide a derivative."""
        if (
            self.tape.open
            and self.level < SYMBOLIC
            and not self.tape.differentiates(self.flat_slots)
        ):
            self.tape.replayable &= self.kind in "bi" or self.level == CONSTANT
            return self.concrete()
        return self._plain("using it as a key")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        level = self.level if self.tape.open else CONSTANT
        if dtype in (None, object) and (level == SYMBOLIC or (level and self.kind in "fc")):
            array = self.objects()
        else:
            array = np.array(self._plain("converting it to a plain array"), dtype)
        # Code that writes into what it takes for a view must fail, not lose the write.
        array.flags.writeable = bool(copy) or not self.tape.open
        return array

    def objects(self) -> np.ndarray:
        """An object array of traced scalars, on which much of NumPy works unaided."""
        return np.fromiter(self.flat, object, self.size).reshape(self.shape)

    def text(self, spell: Callable[[Any], str]) -> str:
        tape, level = self.tape, self.level
        if level == SYMBOLIC:
            return spelled(tape, self.flat_slots, UNKNOWN)
        text = spell(self.concrete().tolist() if self.python else self.concrete())
        if not tape.open or level == CONSTANT or self.kind in "bi":
            return text
        tape.replayable = False
        return spelled(tape, self.flat_slots, text)

    def __format__(self, spec: str) -> str:
        return self.text(lambda value: format(value, spec))

    def __str__(self) -> str:
        return self.text(str)

    def __repr__(self) -> str:
        if self.tape is active():
            return self.text(repr)
        return f"Traced({f'shape={self.shape}' if self.level == SYMBOLIC else self.peek()})"

    def __reduce__(self) -> Any:
        return np.asarray(self._plain("pickling it")).__reduce__()

    def __copy__(self) -> Any:
        copy = self.like(self.slots if type(self.slots) is int else self.slots.copy("K"))
        copy.python = self.python
        return copy

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if not self.tape.open and active() is None:
            return getattr(ufunc, method)(*map_traced(Traced.peek, inputs), **options)
        traced = partial(rule(ufunc, method), ufunc)
        return attempt(
            traced, ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not self.tape.open and active() is None:
            return function(*map_traced(Traced.peek, args), **map_traced(Traced.peek, kwargs))
        return rule(self, "__array_function__")(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """The methods of arrays are in the library, or are NumPy's functions of the same name."""
        if name == "slots" and self.elastic:
            self.elastic.length.hold()
            self.slots, self.elastic = self.elastic.slots, None
            return self.slots
        if not name.startswith("_"):
            if not self.tape.open:
                return getattr(self.peek(), name)
            if self.python and self.ndim and name == "copy":
                return self.__copy__
            if (method := method_replacement(self, name)) is not None:
                return partial(attempt, method, method_named(name), self)
            # Arithmetic on object arrays calls each element's .exp(), .sqrt() and so on.
            function = vars(np).get(name)
            if function is not None and (hasattr(np.ndarray, name) or type(function) is np.ufunc):
                return partial(function, self)
            if not _asked_by_library():
                self.refuse_attribute(name)
        raise AttributeError(f"a traced value has no attribute {name!r}")

    def refuse_attribute(self, name: str) -> None:
        """Refuse an attribute that tracing lacks, unless the plain value lacks it too."""
        if hasattr(example(self), name):
            cure = "Take list(p) first" if self.python and self.ndim else f"Use NumPy's, {OPAQUE}"
            raise refuse(f"the attribute `{name}` of a traced value is not available", cure)

    def __round__(self, decimals: int | None = None) -> Any:
        return rule(self, "__round__")(self, decimals)

    __neg__, __abs__, __invert__ = map(unary, (np.negative, np.absolute, np.invert))

    def __pos__(self) -> Any:
        return self + 0 if self.python and self.kind == "b" else self.__copy__()

    __add__, __radd__, __iadd__ = operators(np.add, ADD)
    __sub__, __rsub__, __isub__ = operators(np.subtract, SUB)
    __mul__, __rmul__, __imul__ = operators(np.multiply, MUL)
    __truediv__, __rtruediv__, __itruediv__ = operators(np.divide, DIV)
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = operators(np.remainder)
    __divmod__, __rdivmod__ = operators(np.divmod)[:2]
    __pow__, __rpow__, __ipow__ = operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = operators(np.matmul)
    __and__, __rand__, __iand__ = operators(np.bitwise_and)
    __or__, __ror__, __ior__ = operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = operators(np.right_shift)
    __lt__, __le__, __eq__ = map(binary, (np.less, np.less_equal, np.equal))
    __gt__, __ge__, __ne__ = map(binary, (np.greater, np.greater_equal, np.not_equal))


Array: TypeAlias = np.ndarray | Traced
Operand: TypeAlias = Array | float  # Whatever has an array's arithmetic.
Axes: TypeAlias = int | tuple[int, ...] | None


def _asked_by_library() -> bool:
    """Whether the method that calls this was called by library code, or by a debugger."""
    return is_library(sys._getframe(2).f_code.co_filename)


def method_named(name: str) -> Callable[..., Any]:
    def method(plain: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(plain, name)(*args, **kwargs)

    method.__name__ = name
    return method


def example(value: Traced) -> Any:
    """A plain value of the same type and shape: the value itself, if it is known."""
    plain = np.ones(value.shape, value.dtype)[()] if value.level == SYMBOLIC else value.peek()
    return plain.tolist() if value.python else plain


def specimen(value: Any) -> Any:
    """A plain value of the same class."""
    if type(value) is not Traced:
        return value
    plain = np.empty(0, value.dtype) if value.ndim else value.dtype.type(0)
    return plain.tolist() if value.python else plain


def attempt(traced: Callable[..., Any], plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the traced form of `plain`. An error that `plain` would not raise becomes a refusal."""
    try:
        return traced(*args, **kwargs)
    except Exception as error:
        name = getattr(plain, "__name__", type(plain).__name__)
        given, options = map_traced(example, (args, kwargs))
        raised = blamed(error, name, lambda: plain(*given, **options))
        raise raised from raised.__cause__


def is_pythons(value: Any) -> bool:
    """Whether a value is one of Python's own numbers, or stands for one or for a list of them."""
    return value.python if type(value) is Traced else type(value) in (float, int, bool, complex)


def as_pythons(value: Any) -> Traced:
    """The same value, as Python's own number or list."""
    same = value.like(value.slots)
    same.python = True
    return same


def stretching(elastic: Elastic) -> Traced:
    """A real array whose length a replay checks only if it is relied on."""
    value = Traced(elastic.length.tape, elastic.slots)
    value.elastic = elastic
    del value.slots
    return value


def converted(value: Traced, kind: str) -> Any:
    """A value as NumPy converts it when it is assigned into an array of this kind."""
    if value.kind == "c" and kind != "c":
        raise refuse(
            "a complex value is assigned into a real array",
            "Create the array with dtype=complex, or assign the value's .real",
        )
    if kind == "i" and value.kind == "f" and value.level > CONSTANT:
        warn(
            "the value assigned into this array of integers is truncated, as in NumPy, and so "
            "has no derivative. Create the array with dtype=float."
        )
    return value.astype(DTYPES[kind]) if kind in "bi" else value


def has_traced(value: Any) -> bool:
    """Whether a value is traced or holds a traced value."""
    kind = type(value)
    if kind is Traced:
        return True
    if kind in _NUMBERS:
        return False
    if kind is np.ndarray:
        if value.dtype == object:
            return any(map(has_traced, value.flat))
        tape = active()
        return tape is not None and bool(tape.shadows) and id(owner_of(value)) in tape.shadows
    if isinstance(value, (tuple, list)):
        return any(map(has_traced, value))
    if kind is slice:
        return has_traced((value.start, value.stop, value.step))
    if isinstance(value, dict):
        return any(map(has_traced, value.values()))
    return isinstance(value, Deferred) or (is_labelled(value) and rule(value, "__traced__")(value))


def map_traced(function: Callable[[Traced], Any], value: Any) -> Any:
    """Apply a function to each traced value inside tuples, lists, dicts and slices."""
    kind = type(value := see(value))
    if kind is Traced:
        return function(value)
    if kind is tuple or kind is list:
        return kind([map_traced(function, item) for item in value])
    if kind is slice:
        return slice(*map_traced(function, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: map_traced(function, item) for key, item in value.items()}
    if is_labelled(value) and has_traced(value):
        return rule(value, "__map__")(function, value)
    return value


def common_kind(*values: Traced) -> str:
    return max([value.kind for value in values], key="bifc".index, default="f")


def lift(value: Any) -> Traced:
    """A number, an array or nested sequences of them, as a value of the active trace."""
    tape = active()
    if type(value) is Traced:
        if value.tape is tape:
            return value.like(copy(value.slots)) if value.python else value
        if value.tape.open:
            with using(value.tape):
                raise refuse(
                    "a traced value is used in another thread, or inside an opaque function",
                    "Use it in the thread that called Retrodict, and pass it as an argument",
                )
        value = value.peek()  # Left over from an earlier trace.
    assert tape is not None
    if (kind := _NUMBERS.get(type(value))) is not None:
        return Traced(tape, ONE if kind == "b" and value else tape.graph.number(value), kind)
    if isinstance(value, (tuple, list)) and has_traced(value):
        items = [lift(item) for item in value]
        kind = common_kind(*items)
        return Traced(tape, np.array([item.slots_as(kind) for item in items]), kind)
    if isinstance(value, np.ndarray) and (isinstance(value, np.matrix) or hasattr(value, "mask")):
        raise refuse(
            f"a {type(value).__name__} has its own arithmetic, which tracing does not follow",
            "Use plain arrays: np.asarray(M) and @ for a matrix, a boolean mask for missing values",
        )
    if type(value) is not np.ndarray and is_labelled(value):
        return rule(value, "__lift__")(value)
    array = np.asarray(value)
    return shadowed if (shadowed := see(array)) is not array else _lift_array(tape, array, value)


def _lift_array(tape: Tape, array: np.ndarray, given: Any) -> Traced:
    kind, constants = array.dtype.kind, tape.graph.constants
    if kind == "O" and has_traced(array):
        whole = lift(array.ravel().tolist())
        return whole.like(whole.array.reshape(array.shape + whole.shape[1:]))
    if kind == "O" and all(isinstance(item, (int, float, complex)) for item in array.flat):
        return lift(np.array(array.tolist()))
    if kind == "b":
        return Traced(tape, array.astype(np.intp), "b")
    if kind == "c":
        return Traced(tape, paired(constants(array.real), constants(array.imag)), "c")
    if kind not in "fiu":
        raise TypeError(f"expected numbers, not {given!r:.60}")
    slots = constants(array)
    if array.ndim > 1 and not array.flags.c_contiguous:
        slots = laid_out_like(slots, array)
    return Traced(tape, slots, "f" if kind == "f" else "i")


def from_flat(tape: Tape, slots: np.ndarray, shape: tuple[int, ...], kind: str) -> Any:
    """The value with these `flat_slots`."""
    return Traced(tape, (slots.copy().view(PAIR) if kind == "c" else slots).reshape(shape), kind)


def asarray(value: Any) -> Any:
    """A traced array if anything in `value` is traced, and otherwise a plain one of floats."""
    if not has_traced(value):
        return np.asarray(value, dtype=float)
    if active() is None:
        return np.asarray(map_traced(Traced.peek, value), float)
    value = lift(value)
    return Traced(value.tape, value.slots) if value.kind in "bi" else value


def concrete(value: Any) -> Any:
    """`value`, with plain values in place of traced ones. A replay checks that they stay so."""
    return map_traced(Traced.concrete, value)


def see(value: Any) -> Any:
    """`value`, or if it is a plain array that was assigned traced values, the traced array."""
    if type(value) is not np.ndarray or (tape := active()) is None or not tape.shadows:
        return value
    if (found := tape.shadows.get(id(owner_of(value)))) is None:
        return value
    slots = same_view(value, found.owner, found.slots)
    kind = found.kind if value.dtype == found.owner.dtype else "fc"[value.dtype.kind == "c"]
    array = Traced(tape, slots, kind)
    array.slots = slots  # With no dimensions it is still an array, which can be changed in place.
    return array
