"""The values of a running program, and what the language does with them.

A value is a Python number, a NumPy array or one of the classes here. While a trace is active,
every array is `Traced`, even a constant one, so that traced numbers can be stored into it.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeGuard, TypeVar

import numpy as np

from ...trace.array import Traced, lift
from ...trace.tape import active
from ..errors import Trap
from ..syntax import Type

T = TypeVar("T")

MAX_ELEMENTS = 50_000_000  # Of one array.
MAX_RANK = 16
MAX_BITS = 1_000_000  # Of a power or a square of integers.

PARAMETERS = ("params", "learnable_params")  # The names for an instance's real fields.
REALS = frozenset((float, int, np.float64))
NUMBERS = REALS | {complex, np.complex128}


@dataclass(frozen=True)
class Reach:
    """An effect summary: what running some code may involve, in all that it calls."""

    names: tuple[str, ...] = ()  # The globals that it reads.
    effects: bool = False  # It prints, plots, draws random numbers or renews a field.
    lasting: bool = False  # Among its effects is one that no replay repeats.
    renews: bool = False  # Among its effects is to give a watched field a new value.
    stores: bool = False  # It assigns into an array or a field.
    watches: bool = False  # It differentiates a value that was computed earlier.
    solves: bool = False
    loops: bool = False

    def __or__(self, other: "Reach") -> "Reach":
        mine, theirs = vars(self).values(), vars(other).values()
        flags = [a or b for a, b in list(zip(mine, theirs, strict=True))[1:]]
        return Reach(tuple(dict.fromkeys(self.names + other.names)), *flags)


@dataclass(eq=False)
class Procedure:
    """A function as a value: the program's own, a constructor or a built-in."""

    name: str
    run: Callable[..., Any]
    least: int
    most: float
    reach: Reach = Reach()
    direct: Callable[..., Any] | None = None  # What `run` replays.

    def complaint(self, count: int) -> str:
        if self.least <= count <= self.most:
            return ""
        more = (
            " or more" if self.most == math.inf else f" to {self.most}" * (self.most > self.least)
        )
        return f"`{self.name}` takes {self.least}{more} argument(s), not {count}."


class Group(list[Any]):
    """Several values: those that a method returns, or an instance's parameters."""

    def __add__(self, other: object) -> NoReturn:
        raise Trap("Arithmetic does not apply to several values at once. Index one of them.")

    __mul__ = __rmul__ = __radd__ = __add__
    __array_ufunc__ = None


class Bound(Group):
    """A method's routine, and its instance."""


@dataclass(eq=False)
class ClassInfo:
    """A class that the program defines."""

    name: str
    fields: dict[str, Type]
    methods: dict[str, Procedure] = field(default_factory=dict)


@dataclass(eq=False)
class Instance:
    kind: ClassInfo
    fields: dict[str, Any]

    @property
    def learnable(self) -> list[str]:
        return [name for name, declared in self.kind.fields.items() if declared.base == "ℝ"]


Array: TypeAlias = np.ndarray | Traced
Real: TypeAlias = int | float | Array
Numeric: TypeAlias = Real | complex
Value: TypeAlias = Numeric | Procedure | Group | Instance | None
Globals: TypeAlias = dict[str, Any]  # Of compiled code: the program's values, and our functions.
Key: TypeAlias = int | slice | tuple[int | slice, ...]


def sizes(shape: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, shape))}]"


def described(value: Value) -> str:
    if value is None:
        return "nothing, since a function ended without `return`"
    if isinstance(value, Procedure | Bound):
        return "a function"
    if isinstance(value, Instance | Group):
        return f"a {value.kind.name}" if isinstance(value, Instance) else f"{len(value)} values"
    shape = shape_of(value)
    return ("ℂ" if is_complex(value) else "ℝ") + (sizes(shape) if shape else "")


def is_numeric(value: object) -> TypeGuard[Numeric]:
    return type(value) in NUMBERS or type(value) in (np.ndarray, Traced)


def is_complex(value: Value | range) -> bool:
    if type(value) is Traced:
        return value.kind == "c"
    return value.dtype.kind == "c" if type(value) is np.ndarray else isinstance(value, complex)


def shape_of(value: object) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def is_array(value: Value) -> TypeGuard[Array]:
    return bool(getattr(value, "shape", ()))


def copied(value: T) -> T:
    """A number as it is, or an array that shares no memory with this one."""
    return copy(value) if type(value) in (Traced, np.ndarray) else value


def numeric(value: Value) -> Any:
    """A number or an array, with an integer as a float."""
    if not is_numeric(value):
        if isinstance(value, Procedure | Bound):
            raise Trap("This uses a function as a number. Call it with arguments.")
        raise Trap(f"A number or an array is needed here, and this is {described(value)}.")
    if type(value) is Traced and value.kind == "i":
        return Traced(value.tape, value.slots)
    return float(value) if type(value) is int else value


def fresh(value: Value) -> Any:
    """A new value, in the form that the program holds."""
    if type(value) is not np.ndarray:
        return value
    if not value.ndim:
        return value[()]
    return value if active() is None else lift(value)


def plain(value: Value) -> Any:
    """The present numbers of a value."""
    if type(value) is not Traced:
        return value
    return int(value.peek()) if value.kind == "i" else value.peek()


def allowed(*sizes: int) -> None:
    if len(sizes) > MAX_RANK:
        raise Trap(f"This array would have more than {MAX_RANK} dimensions.")
    if (count := max(math.prod(sizes), *sizes, 0)) > MAX_ELEMENTS:
        about = f"{count:,}" if count < 10**18 else "over 10¹⁸"
        raise Trap(f"This array would have {about} elements, and the limit is {MAX_ELEMENTS:,}.")


def scalar(value: Value) -> Any:
    """A real scalar, which may come as an array of one element."""
    if not is_numeric(value) or is_complex(value) or math.prod(shape_of(value)) != 1:
        hint = " Outside a loop over it, `i` is the imaginary unit." * isinstance(value, complex)
        raise Trap(f"A real scalar is needed here, and this is {described(value)}.{hint}")
    return value.reshape(-1)[0] if is_array(value) else value


def whole(value: Value) -> int:
    """An index or a count, truncated towards zero."""
    if type(value) is int:
        return value
    try:
        return int(value if isinstance(value, float) else scalar(value))
    except (ValueError, OverflowError):
        raise Trap(f"An index or a count must be finite, and this is {plain(value)}.") from None


def bound(value: Value) -> int:
    """The start or the end of a slice."""
    if (integer := whole(value)) != value:
        raise Trap(f"A slice's bound must be a whole number, and this is {plain(value)}.")
    return integer


def span(start: Value, stop: Value) -> range:
    start, stop = whole(start), whole(stop)
    if max(abs(start), abs(stop)) > 2**53:
        raise Trap("This range goes beyond 2⁵³, and could never be finished.")
    return range(start, stop)


def stack(items: Sequence[Value]) -> Any:
    if NUMBERS.issuperset(kinds := set(map(type, items))):
        return fresh(np.array(items, float if kinds <= REALS else complex))
    shape = shape_of(items[0])
    items = list(map(numeric, items))
    for item in items:
        if shape_of(item) != shape:
            raise Trap(
                f"This array is ragged: it holds {described(items[0])} and {described(item)}."
            )
    allowed(len(items), *shape)
    return lift(items) if Traced in kinds else fresh(np.array(items))


def build(counts: range, element: Callable[[int], Value]) -> Any:
    """A for-expression."""
    allowed(len(counts))
    if not counts:
        return stack([])
    first = element(counts[0])
    allowed(len(counts), *shape_of(first))
    return stack([first, *[element(k) for k in counts[1:]]])


def check_key(array: Value, key: Key) -> None:
    """Raise Trap unless these subscripts are in range."""
    parts = key if isinstance(key, tuple) else (key,)
    if not (shape := (len(array),) if type(array) is Group else shape_of(numeric(array))):
        raise Trap("A scalar cannot be indexed.")
    if len(parts) > len(shape):
        raise Trap(f"Too many indices: {len(parts)}, for {len(shape)} dimension(s).")
    for axis, (k, size) in enumerate(zip(parts, shape, strict=False)):
        if isinstance(k, int) and not -size <= k < size:
            which = f"Index {k}" if abs(k) < 10**18 else "This index"
            raise Trap(f"{which} is out of range: axis {axis} has {size} elements.")


def store(value: Value, array: Value, key: Key) -> None:
    try:
        if type(value) in REALS and type(array) is np.ndarray:
            array[key] = value
            return
        if not is_array(array):
            raise Trap(f"Only an array has elements to assign, and this is {described(array)}.")
        number = numeric(value)
        if is_complex(number) and not is_complex(array):
            raise Trap(
                "A complex value cannot be stored in a real array. Declare the array as ℂ[n]."
            )
        array[key] = number.reshape(-1)[0] if getattr(number, "size", 0) == 1 else number
    except (IndexError, TypeError, ValueError):
        check_key(array, key)
        part = np.broadcast_to(0, shape_of(array))[key].shape
        where = f"a part of shape {sizes(part)}" if part else "one element"
        raise Trap(
            f"A value of shape {sizes(shape_of(value))} cannot be stored in {where}."
        ) from None


def _bits(count: int) -> None:
    if count > MAX_BITS:
        raise Trap(f"This integer would have more than {MAX_BITS:,} bits. Write 2.0 for 2, say.")


def squared(a: Numeric, b: Numeric) -> Any:
    """a * b, where a loop could double the digits of an integer on each iteration."""
    if type(a) is int and type(b) is int:
        _bits(a.bit_length() + b.bit_length())
    return a * b


def power(base: Numeric, exponent: Numeric) -> Any:
    if type(base) is Traced or type(exponent) is Traced:
        return numeric(base) ** numeric(exponent)
    if type(base) is int and type(exponent) is int:
        _bits(exponent * (base.bit_length() - 1))
        return base**exponent
    if type(base) is np.ndarray and type(exponent) in REALS and exponent in (3, 4):
        square = base * base  # NumPy's pow takes 50 times as long.
        return square * (base if exponent == 3 else square)
    try:
        result = base**exponent
    except OverflowError:
        return np.power(base, exponent)
    return math.nan if type(result) is complex and {type(base), type(exponent)} <= REALS else result


def product(a: Value, b: Value) -> Any:
    """a @ b."""
    x, y = numeric(a), numeric(b)
    left, right = shape_of(x), shape_of(y)
    if not left or not right or left[-1] != right[-2:][0]:
        raise Trap(f"The inner sizes must agree, in {described(a)} @ {described(b)}.")
    allowed(*left[:-1], *right[1:][-1:])
    return x @ y


def unpack(value: Value, count: int) -> list[Any]:
    if not (type(value) is Group or is_array(value)) or len(value) != count:
        raise Trap(f"There are {count} names to assign, and this is {described(value)}.")
    return [value[k] for k in range(count)]


def truncated(value: Value) -> Any:
    """For a declaration of ℤ."""
    if type(value) is int or not is_array(value := numeric(value)):
        return whole(value)
    if is_complex(value):
        raise Trap(f"ℤ needs real values, and this is {described(value)}.")
    return np.trunc(value) + 0.0


def complexified(value: Value) -> Any:
    """For a declaration of ℂ."""
    return value if is_complex(value) else numeric(value) + 0j


def attribute(owner: Value, name: str) -> Any:
    if type(owner) is not Instance:
        raise Trap(f"Only an instance has `.{name}`, and this is {described(owner)}.")
    if name in owner.fields:
        return owner.fields[name]
    if name in owner.kind.methods:
        return Bound([owner.kind.methods[name], owner])
    if name in PARAMETERS:
        return Group(owner.fields[name] for name in owner.learnable)
    known = ", ".join([*owner.fields, *owner.kind.methods])
    raise Trap(f"A {owner.kind.name} has no `{name}`. It has {known}.")


def resolved(callee: Value, count: int | None) -> tuple[Procedure, list[Any]]:
    """The routine that a call with so many arguments runs, and those that go before them."""
    if type(callee) is Instance:
        callee = attribute(callee, "λ")
    routine, *before = callee if type(callee) is Bound else (callee,)
    if type(routine) is not Procedure:
        raise Trap(
            f"Only a function can be called, and this is {described(callee)}. A product needs *."
        )
    if count is not None and not routine.least <= count + len(before) <= routine.most:
        if before:
            raise Trap(f"`{routine.name}` takes {routine.least - 1} argument(s), not {count}.")
        raise Trap(routine.complaint(count))
    return routine, before


def call(callee: Value, *arguments: Value) -> Any:
    routine, before = resolved(callee, len(arguments))
    return routine.run(*before, *arguments)
