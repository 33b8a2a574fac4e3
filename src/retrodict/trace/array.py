"""Traced values: what users' code holds in place of numbers and arrays."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..graph.graph import CONSTANT, ONE, SYMBOLIC, ZERO, Floats, Indices, Slots
from ..graph.operations import ADD, DIV, EQ, MUL, SUB, Op, plus
from ..graph.structure import GUARD
from .registry import method_replacement, replacement
from .tape import OPAQUE, Tape, active, current, refuse

_DTYPES = {"b": np.bool_, "i": np.int64, "f": np.float64, "c": np.complex128}
_NUMBERS = {float: "f", np.float64: "f", int: "i", np.int64: "i", bool: "b", np.bool_: "b"}
_NO_VALUE = "depends on the time or the state, which have no value while a model is traced"


class Traced:
    """A number or an array, as slots of a graph.

    `slots` is an int for a real scalar, and otherwise an array that is viewed, copied and
    assigned exactly as the plain array would be. For `kind` "c" it is complex, and holds the
    slots of the real and imaginary parts; the other kinds are NumPy's "f", "i" and "b".
    """

    __slots__ = ("kind", "slots", "tape")
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000

    def __init__(self, tape: Tape, slots: Slots, kind: str = "f") -> None:
        if type(slots) is not int:
            if kind == "c":
                slots = np.asarray(slots, complex)
            elif slots.ndim == 0:
                slots = int(slots)
        self.tape = tape
        self.slots = slots
        self.kind = kind

    @property
    def array(self) -> np.ndarray:
        """The slots as an array, even for a scalar."""
        return np.asarray(self.slots)

    @property
    def flat_slots(self) -> Indices:
        """All slots in a row; for a complex value, real and imaginary parts alternate."""
        flat = self.array.ravel()
        return flat.view(float).astype(np.intp) if self.kind == "c" else flat

    @property
    def level(self) -> int:
        return self.tape.graph.level(self.flat_slots if self.kind == "c" else self.slots)

    def like(self, slots: Slots) -> "Traced":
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
        value = self.peek()
        if self.level > CONSTANT and self.tape.open:
            graph, slots = self.tape.graph, self.flat_slots
            same = graph.apply(EQ, slots, graph.constants(graph.value(slots)))
            graph.append(GUARD, (same,), 0)
        return value

    def _plain(self, what: str) -> Any:
        if self.tape.open and self.level > CONSTANT:
            raise refuse(
                f"{what} would lose the derivative of a traced value",
                f"Use NumPy's functions on it and build arrays with np.array or np.stack, {OPAQUE}",
            )
        return self.peek()

    shape = property(lambda self: () if type(self.slots) is int else self.slots.shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self.array.size)
    dtype = property(lambda self: np.dtype(_DTYPES[self.kind]))
    T = property(lambda self: self.like(self.array.T))
    mT = property(lambda self: self.like(self.array.mT))
    flat = property(lambda self: self.like(self.array.reshape(-1)))

    @property
    def real(self) -> "Traced":
        return Traced(self.tape, self.array.real.astype(np.intp)) if self.kind == "c" else self

    @property
    def imag(self) -> "Traced":
        return Traced(self.tape, self.array.imag.astype(np.intp))

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        if type(key) is not int and has_traced(key):
            return method_replacement(self, "__getitem__")(self, key)  # type: ignore[misc]
        return Traced(self.tape, self.array[key], self.kind)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self.slots) is int:
            raise TypeError("a scalar does not support item assignment")
        if type(key) is not int and has_traced(key):
            method_replacement(self, "__setitem__")(self, key, value)  # type: ignore[misc]
            return
        value = lift(value)
        if value.kind == "c" and self.kind != "c":
            raise refuse(
                "a complex value is assigned into a real array",
                "Create the array with dtype=complex, or assign the value's .real",
            )
        if self.kind in "bi" and value.kind == "f":
            self.kind = "f"
        self.tape.touch(self.slots)
        self.slots[key] = value.slots

    def __bool__(self) -> bool:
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
        return int((np.trunc(self) if self.tape.open else self).concrete())

    def __index__(self) -> int:
        if self.kind not in "bi" or self.ndim:
            raise TypeError(f"a traced {self.dtype} of shape {self.shape} is not an integer")
        return int(self.concrete())

    def __hash__(self) -> int:
        return hash(self._plain("using it as a key"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.tape.open and self.level > CONSTANT and dtype in (None, object):
            return self.objects()
        return np.asarray(self._plain("converting it to a plain array"), dtype)

    def objects(self) -> np.ndarray:
        """An object array of traced scalars, on which much of NumPy works unaided."""
        return np.fromiter(self.flat, object, self.size).reshape(self.shape)

    def __format__(self, spec: str) -> str:
        return repr(self) if self.level == SYMBOLIC else format(self.peek(), spec)

    def __repr__(self) -> str:
        return f"Traced({f'shape={self.shape}' if self.level == SYMBOLIC else self.peek()})"

    def __copy__(self) -> "Traced":
        return self.like(self.array.copy())

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self.__copy__()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if not self.tape.open and active() is None:
            return getattr(ufunc, method)(*map_traced(Traced.peek, inputs), **options)
        return method_replacement(ufunc, method)(ufunc, *inputs, **options)  # type: ignore[misc]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not self.tape.open and active() is None:
            return function(*map_traced(Traced.peek, args), **map_traced(Traced.peek, kwargs))
        if (traced := replacement(function)) is not None:
            return traced(*args, **kwargs)
        result = call_foreign(function, *map_traced(Traced.objects, args), **kwargs)
        return lift(result) if isinstance(result, np.ndarray) and result.dtype == object else result

    def __getattr__(self, name: str) -> Any:
        """The methods of arrays are in the library, or are NumPy's functions of the same name."""
        if not name.startswith("_"):
            if not self.tape.open:
                return getattr(self.peek(), name)
            if (method := method_replacement(self, name)) is not None:
                return partial(method, self)
            # Arithmetic on object arrays calls each element's .exp(), .sqrt() and so on.
            function = getattr(np, name, None)
            if function is not None and (hasattr(np.ndarray, name) or type(function) is np.ufunc):
                return partial(function, self)
        raise AttributeError(f"a traced value has no attribute {name!r}")

    def _update(self, result: "Traced") -> "Traced":
        if self.ndim == 0 or not self.tape.open:
            return result
        self[...] = result
        return self

    def __neg__(self) -> "Traced":
        return np.negative(self)  # type: ignore[return-value]

    def __pos__(self) -> "Traced":
        return self.__copy__()

    def __abs__(self) -> "Traced":
        return np.absolute(self)  # type: ignore[return-value]

    def __invert__(self) -> "Traced":
        return np.invert(self)  # type: ignore[return-value]

    def __round__(self, decimals: int = 0) -> "Traced":
        return np.round(self, decimals)  # type: ignore[return-value]

    def __divmod__(self, other: Any) -> tuple["Traced", "Traced"]:
        return np.floor_divide(self, other), np.remainder(self, other)  # type: ignore[return-value]


def _operator(ufunc: np.ufunc, op: Op | None, reflected: bool) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        tape = self.tape
        if op is not None and self.kind == "f" and tape is active():
            # Real arithmetic is most of any trace, so it skips NumPy's dispatch.
            if type(other) is float:
                slots = tape.graph.number(other)
            else:
                other = lift(other)
                slots = None if other.kind == "c" else other.slots
            if slots is not None:
                a, b = (slots, self.slots) if reflected else (self.slots, slots)
                graph = tape.graph
                return Traced(tape, plus(graph, a, b) if op is ADD else graph.apply(op, a, b))
        if other is None or isinstance(other, str):
            return NotImplemented
        inputs = (other, self) if reflected else (self, other)
        return self.__array_ufunc__(ufunc, "__call__", *inputs)

    return method


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    binary = getattr(operator, f"__{name}__")
    return lambda self, other: self._update(binary(self, other))


for _name, _ufunc, _op in (
    ("add", np.add, ADD),
    ("sub", np.subtract, SUB),
    ("mul", np.multiply, MUL),
    ("truediv", np.divide, DIV),
    ("floordiv", np.floor_divide, None),
    ("mod", np.remainder, None),
    ("pow", np.power, None),
    ("matmul", np.matmul, None),
    ("and", np.bitwise_and, None),
    ("or", np.bitwise_or, None),
    ("xor", np.bitwise_xor, None),
):
    setattr(Traced, f"__{_name}__", _operator(_ufunc, _op, reflected=False))
    setattr(Traced, f"__r{_name}__", _operator(_ufunc, _op, reflected=True))
    setattr(Traced, f"__i{_name}__", _in_place(_name))
for _name, _ufunc in (
    ("lt", np.less),
    ("le", np.less_equal),
    ("gt", np.greater),
    ("ge", np.greater_equal),
    ("eq", np.equal),
    ("ne", np.not_equal),
):
    setattr(Traced, f"__{_name}__", _operator(_ufunc, None, reflected=False))


def unpack(values: Floats, shape: tuple[int, ...], kind: str) -> Any:
    """The plain value whose `flat_slots` hold these numbers."""
    if kind != "f":
        values = values.view(complex) if kind == "c" else values.astype(_DTYPES[kind])
    return values.reshape(shape) if shape else values[0]


def has_traced(value: Any) -> bool:
    """Whether a value is traced or holds a traced value."""
    kind = type(value)
    if kind in _NUMBERS:
        return False
    if isinstance(value, Traced):
        return True
    if kind is np.ndarray:
        if value.dtype == object:
            return any(map(has_traced, value.flat))
        tape = active()
        return tape is not None and bool(tape.shadows) and id(_owner(value)) in tape.shadows
    if isinstance(value, tuple | list):
        return any(map(has_traced, value))
    if kind is slice:
        return has_traced((value.start, value.stop, value.step))
    return kind is dict and any(map(has_traced, value.values()))


def map_traced(function: Callable[[Traced], Any], value: Any) -> Any:
    """Apply a function to each traced value inside tuples, lists and dicts."""
    if isinstance(value, Traced):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)(map_traced(function, item) for item in value)
    if type(value) is dict:
        return {key: map_traced(function, item) for key, item in value.items()}
    return value


def common_kind(*values: Traced) -> str:
    return max((value.kind for value in values), key="bifc".index, default="f")


def lift(value: Any) -> Traced:
    """A number, an array or nested sequences of them, as a value of the active trace."""
    tape = active()
    if isinstance(value, Traced):
        if value.tape is tape:
            return value
        if value.tape.open:
            raise refuse(
                "a traced value is used in another thread, or inside an opaque function",
                "Compute with it in the thread that called Retrodict, and pass it as an argument",
            )
        value = value.peek()  # Left over from an earlier trace.
    assert tape is not None
    graph = tape.graph
    if (kind := _NUMBERS.get(type(value))) is not None:
        return Traced(tape, ONE if kind == "b" and value else graph.number(value), kind)
    if isinstance(value, tuple | list) and has_traced(value):
        items = [lift(item) for item in value]
        return Traced(tape, np.array([item.slots for item in items]), common_kind(*items))
    array = np.asarray(value)
    if tape.shadows and (shadowed := see(array)) is not array:
        return shadowed
    kind = array.dtype.kind
    if kind == "O" and has_traced(array):
        whole = lift(array.ravel().tolist())
        return whole.like(whole.array.reshape(array.shape + whole.shape[1:]))
    if kind == "O" and all(isinstance(item, int | float) for item in array.flat):
        array, kind = array.astype(float), "f"
    if kind == "b":
        return Traced(tape, array.astype(np.intp), "b")
    if kind == "c":
        return Traced(tape, graph.constants(array.real) + 1j * graph.constants(array.imag), "c")
    if kind not in "fiu":
        raise TypeError(f"expected numbers, not {value!r:.60}")
    return Traced(tape, graph.constants(array), "f" if kind == "f" else "i")


def asarray(value: Any) -> Any:
    """A traced array if anything in `value` is traced, and otherwise a plain one of floats."""
    if not has_traced(value):
        return np.asarray(value, dtype=float)
    return (
        lift(value) if active() is not None else np.asarray(map_traced(Traced.peek, value), float)
    )


def concrete(value: Any) -> Any:
    """`value`, with plain values in place of traced ones. A replay checks that they are the same."""
    return map_traced(Traced.concrete, value)


def call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call library code that knows nothing of tracing, and name it if traced arguments upset it."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        tape = active()
        if tape is None or not has_traced((args, kwargs)):
            raise
        tape.refusal = None
        name = getattr(function, "__name__", type(function).__name__)
        raise refuse(
            f"`{name}` cannot take traced values",
            "Write it with NumPy's own functions, or wrap the call in rd.opaque",
        ) from error


def _owner(array: np.ndarray) -> np.ndarray:
    return array.base if type(array.base) is np.ndarray else array


def see(value: Any) -> Any:
    """`value`, or if it is a plain array that was assigned traced values, the traced array."""
    if type(value) is not np.ndarray or (tape := active()) is None or not tape.shadows:
        return value
    owner = _owner(value)
    if (found := tape.shadows.get(id(owner))) is None:
        return value
    slots, scale = found[2], found[2].itemsize / owner.itemsize
    offset = value.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    strides = [int(stride * scale) for stride in value.strides]
    view = np.ndarray(value.shape, slots.dtype, slots.ravel("K"), int(offset * scale), strides)
    return Traced(tape, view, "c" if owner.dtype.kind == "c" else "f")


def shadow(array: np.ndarray) -> Traced:
    """Let a plain array, and every view of it, hold traced values until the trace ends.

    Meanwhile it reads as NaN, so code that tracing does not reach cannot use old contents quietly.
    """
    tape, owner = current(), _owner(array)
    if id(owner) not in tape.shadows:
        if not array.flags.writeable:
            raise ValueError("assignment destination is read-only")
        contents = lift(owner).slots
        slots = np.full_like(owner, ZERO, complex if owner.dtype.kind == "c" else np.intp)
        slots[...] = contents
        tape.shadows[id(owner)] = owner, owner.copy(), slots
        if owner.dtype.kind in "fc":
            owner[...] = np.nan
    return see(array)
