"""Vectorized loops: independent iterations run at once, as NumPy's operations on a whole batch.

This is what makes helpers such as a program's own `append` cheap. On anything unusual it
deoptimises, having changed nothing: the ordinary loop then runs, and reports any fault.
"""

import operator
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....graph.graph import Indices
from ....trace.array import Traced, concrete, lift
from ....trace.tape import active
from ... import syntax as s
from ..library import ELEMENTWISE
from ..values import (
    NUMBERS,
    REALS,
    Array,
    Group,
    Instance,
    Numeric,
    Value,
    build,
    fresh,
    is_array,
    is_complex,
    numeric,
    power,
    shape_of,
    span,
)
from .recording import memory

T = TypeVar("T")

_FEW_PLAIN, _FEW_TRACED = 48, 4  # Fewer iterations are quicker one by one.
_MOST_ITERATIONS = 10_000_000
_EXACT = 2**53
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": power},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}


@dataclass
class Given(s.AST):
    """A value that is the same on every iteration, and is computed beforehand."""

    index: int


@dataclass
class Accumulate(s.AST):
    """A reduction, `name += term` or `name -= term`."""

    name: str
    start: Given
    sign: int
    term: s.AST


class Deopt(Exception):
    """The loop cannot run on vectors after all."""


class _Varying(NamedTuple):
    numbers: Any  # A scalar for all batch, or a vector; a `range` if it counts up, and may slice.
    integer: bool = False


class _Batch(NamedTuple):
    """Some iterations, and each variable's values in them."""

    size: int
    variables: dict[str, _Varying]

    def picked(self, chosen: slice | Indices, size: int) -> "_Batch":
        """By a slice, or by indices."""
        variables = {}
        for name, (numbers, integer) in self.variables.items():
            numbers = numbers if type(chosen) is slice else _vector(numbers)
            varies = type(numbers) is range or shape_of(numbers)
            variables[name] = _Varying(numbers[chosen] if varies else numbers, integer)
        return _Batch(size, variables)


@dataclass
class VectorLoop:
    """`given()` returns the values of `Given`, then those of all the variables that are read."""

    counter: str
    body: Any  # Statements, or the element of a for-expression.
    count: int  # Of the given values.
    results: list[str] = field(default_factory=list)  # The variables that a loop leaves.
    cost: int = 1  # How many iterations of a simple loop one iteration is worth.

    def _attempt(
        self,
        counts: range,
        given: Callable[[], tuple[Value, ...]],
        run: Callable[["_Evaluator", _Batch], T],
    ) -> Any:
        tape = active()
        if len(counts) * self.cost < (_FEW_PLAIN if tape is None else _FEW_TRACED):
            return None
        if len(counts) > _MOST_ITERATIONS or (tape is not None and tape.paths is not None):
            return None
        try:
            values = given()
            batch = _Batch(len(counts), {self.counter: _Varying(counts, True)})
            return run(_Evaluator(values[: self.count], values[self.count :]), batch)
        except RecursionError:
            raise
        except Exception:
            return None

    def array(
        self, counts: range, given: Callable[[], tuple[Value, ...]], element: Callable[[int], Value]
    ) -> Any:
        """The value of a for-expression."""
        made = self._attempt(counts, given, self._array)
        return build(counts, element) if made is None else fresh(made)

    def _array(self, run: "_Evaluator", batch: _Batch) -> Any:
        return run.stacked(self.body, batch)

    def loop(self, counts: range, given: Callable[[], tuple[Value, ...]]) -> Any:
        """Run a loop and give its `results`, or do nothing and give None."""
        return self._attempt(counts, given, self._loop)

    def _loop(self, run: "_Evaluator", batch: _Batch) -> Any:
        run.block(self.body, batch)
        sums, variables = run.sums, batch.variables
        results = [sums[name] if name in sums else _last(variables[name]) for name in self.results]
        if run.stores:
            run.commit()
        return results


def _last(value: _Varying) -> Any:
    number = value.numbers
    number = number[-1] if type(number) is range or shape_of(number) else number
    return int(number) if value.integer and type(number) is np.float64 else number


def _vector(numbers: Numeric | range) -> Any:
    return np.arange(float(numbers.start), numbers.stop) if type(numbers) is range else numbers


def _spread(numbers: Numeric | range, size: int) -> Any:
    """A new vector."""
    if type(numbers) is Traced:
        return Traced(numbers.tape, np.full(size, numbers.slots), numbers.kind.replace("i", "f"))
    return np.full(size, _vector(numbers), complex if is_complex(numbers) else float)


class _Evaluator:
    def __init__(self, given: tuple[Any, ...], read: tuple[Value, ...]) -> None:
        self.given, self.read = given, read
        self.stores: list[tuple[int, Any, Any]] = []
        self.sums: dict[str, Any] = {}

    def scalar(self, node: Given) -> Any:
        value = self.given[node.index]
        if type(value) not in NUMBERS and (type(value) is not Traced or value.shape):
            raise Deopt
        return value

    def value(self, node: Any, batch: _Batch) -> _Varying:
        kind = type(node)
        if kind is s.Name:
            return batch.variables[node.name]
        if kind is Given:
            value = self.scalar(node)
            return _Varying(value, type(value) is int or getattr(value, "kind", "") == "i")
        if kind is s.Index:
            array = self.given[node.array.index]
            found = array[self.key(array, node, batch)]
            return _Varying(found.__copy__() if shape_of(found) else found)
        if kind is s.Binary:
            return _binary(
                node.operator, self.value(node.left, batch), self.value(node.right, batch)
            )
        if kind is s.Negative:
            numbers, integer = self.value(node.operand, batch)
            return _Varying(0 - _vector(numbers) if integer else -numbers, integer)
        name, (argument,) = node.callee.name, node.arguments
        if name in ELEMENTWISE:
            return _Varying(
                ELEMENTWISE[name](numeric(_vector(self.value(argument, batch).numbers)))
            )
        terms = self.stacked(argument, batch)
        if name == "total" and terms.ndim > 2:
            raise Deopt
        return _Varying(terms.reshape(batch.size, -1).sum(axis=1))

    def key(self, array: Array, node: s.Index, batch: _Batch) -> tuple[Any, ...]:
        """Subscripts that are in range."""
        parts = [self.value(subscript, batch).numbers for subscript in node.subscripts]
        sliced = sum([type(part) is not int for part in parts]) == 1
        key: list[Any] = []
        for part, size in zip(parts, array.shape, strict=True):
            if sliced and type(part) is range and part.start >= 0 and part.stop <= size:
                key.append(slice(part.start, part.stop))
                continue
            part = part if type(part) is int else concrete(np.trunc(_vector(part)))
            if not (-size <= np.min(part) and np.max(part) < size):
                raise Deopt
            key.append(np.asarray(part, np.intp) if shape_of(part) else int(part))
        return tuple(key)

    def stacked(self, node: s.AST, batch: _Batch) -> Any:
        """A new array, with the batch along its first axis."""
        if type(node) is not s.Comprehension:
            return _spread(self.value(node, batch).numbers, batch.size)
        bounds: Any = node.start, node.stop
        counts = span(*[self.scalar(bound) if bound else 0 for bound in bounds])
        if not 0 < (size := batch.size * len(counts)) <= _MOST_ITERATIONS:
            raise Deopt
        inner = batch.picked(np.arange(batch.size).repeat(len(counts)), size)
        inner.variables[node.counter] = _Varying(np.tile(_vector(counts), batch.size), True)
        elements = self.stacked(node.element, inner)
        return elements.reshape(batch.size, len(counts), *elements.shape[1:])

    def block(self, statements: Any, batch: _Batch) -> None:
        for node in statements:
            if type(node) is Accumulate:
                self.sums[node.name] = self.summed(node, batch)
            elif type(node) is s.If:
                taken, others = self.split(node.condition, batch)
                self.block(node.body, taken)
                self.block(node.otherwise, others)
            elif type(target := node.targets[0].target) is s.Name:
                batch.variables[target.name] = self.value(node.value, batch)
            elif batch.size:
                self.store(target, _vector(self.value(node.value, batch).numbers), batch)

    def split(self, condition: s.Binary, batch: _Batch) -> tuple[_Batch, _Batch]:
        """The batch where a condition holds, and the others."""
        if not batch.size:
            return batch, batch
        a, b = (self.value(side, batch).numbers for side in (condition.left, condition.right))
        compare, size = _OPERATORS[condition.operator], batch.size
        if type(a) is range and type(b) in REALS and condition.operator[0] in "<>":
            rising = condition.operator[0] == ">"
            cut = bisect_left(a, True, key=lambda k: compare(k, b) == rising)
            low, high = (
                batch.picked(slice(cut), cut),
                batch.picked(slice(cut, size), size - cut),
            )
            return (high, low) if rising else (low, high)
        holds = np.full(size, concrete(compare(_vector(a), _vector(b))))
        taken, others = np.flatnonzero(holds), np.flatnonzero(~holds)
        return batch.picked(taken, len(taken)), batch.picked(others, len(others))

    def summed(self, node: Accumulate, batch: _Batch) -> Any:
        start = self.scalar(node.start)
        if not batch.size:
            return start
        term, integer = self.value(node.term, batch)
        if type(term) is int:
            if type(start) is int or (type(start) is float and start.is_integer()):
                return start + node.sign * term * batch.size
        elif integer and type(start) is int and type(term) is not Traced:
            return start + node.sign * sum(map(int, _spread(term, batch.size)))
        terms = _spread(term, batch.size)
        if type(terms) is Traced or type(start) is Traced:
            return start + lift(terms).sum() if node.sign > 0 else start - lift(terms).sum()
        return np.add.accumulate(np.append(start, node.sign * terms))[-1]  # In the loop's order.

    def store(self, target: Any, numbers: Numeric | range, batch: _Batch) -> None:
        array = self.given[target.array.index]
        if is_complex(numbers) > is_complex(array) or (type(numbers) is Traced) > (
            type(array) is Traced
        ):
            raise Deopt
        self.stores.append((target.array.index, self.key(array, target, batch), numbers))

    def commit(self) -> None:
        """Make the stores, unless the order of the iterations could matter."""
        if any(isinstance(other, Instance | Group) for other in self.read):
            raise Deopt
        arrays = [memory(other) for other in self.read if is_array(other)]
        for index in {index for index, _, _ in self.stores}:
            array = memory(self.given[index])
            if sum([np.may_share_memory(array, other) for other in arrays]) > 1:
                raise Deopt
            keys = [key for i, key, _ in self.stores if i == index]
            if all(slice in map(type, key) for key in keys):
                continue  # All stores into an array have the same subscripts.
            if not all(any(map(shape_of, key)) for key in keys):
                raise Deopt
            places = [np.ravel_multi_index(key, array.shape, mode="wrap") for key in keys]
            flat = np.sort(np.concatenate(places))
            if (flat[1:] == flat[:-1]).any():
                raise Deopt
        for index, key, numbers in self.stores:
            self.given[index][key] = numbers


def _binary(operator: str, a: _Varying, b: _Varying) -> _Varying:
    left, right = (
        (b.numbers, a.numbers)
        if operator in "+*" and type(b.numbers) is range
        else (a.numbers, b.numbers)
    )
    if type(left) is range and type(right) is int and abs(right) < 2**32:
        if operator in ("+", "-"):
            shift = right if operator == "+" else -right
            return _Varying(range(left.start + shift, left.stop + shift), True)
        if operator == "*" and right == 0:
            return _Varying(0, True)
    numbers = _OPERATORS[operator](_vector(a.numbers), _vector(b.numbers))
    integer = a.integer and b.integer and operator != "/"
    if integer and operator == "**":
        integer = type(numbers) is not Traced and bool(np.all(_vector(b.numbers) >= 0))
    if type(numbers) is np.ndarray and (integer or operator in ("/", "**")):
        if not np.abs(numbers).max() < (_EXACT if integer else np.inf):
            raise Deopt  # Python's numbers are exact there, or raise.
        numbers = numbers + 0.0 if integer else numbers  # An integer is never −0.
    return _Varying(numbers, integer)
