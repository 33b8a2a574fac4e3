"""Assembly of scalars and vectors: an energy, its gradient, and products with its Hessian.

An `Assembly` maps flat arrays to flat arrays, by adding up functions of single elements. Its
derivatives are assemblies too, of the derivatives of those functions, and so exist to any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...graph.function import Function
from ...graph.graph import ZERO, Block, Floats, Graph, Indices
from ...graph.structure import Node
from ...kernels.cuda.runtime import fetch, is_remote, namespace, put, using
from . import element_functions as functions
from .connectivity import Detection, IndexTables, RowAccess, ScatterTarget
from .element_loop import run_elements
from .quadrature import run_points

Mask = NDArray[np.bool_]
Operand = np.ndarray  # A flat array: of floats if its values are known, and otherwise of slots.


def is_slots(operand: Operand) -> bool:
    return operand.dtype == np.intp


class TracedDual(NamedTuple):
    """A `PrimalDual` of `energy/terms.py`, traced, with the numbers of its two arrays."""

    model: "AssemblyTerm"
    update: "AssemblyTerm"
    anchor: int
    dual: int


@dataclass(frozen=True, eq=False)
class AssemblyTerm:
    """One term of an assembly: a function of one element, and the rows it reads and adds to."""

    name: str
    function: Function
    count: int  # Of elements, or of quadrature points if any input has a basis.
    inputs: tuple[RowAccess, ...]
    outputs: tuple[RowAccess, ...]
    project: str | None = None  # How its element Hessians are made semi-definite, on request.
    conservative: bool = True  # Otherwise it gives forces on its first input, not an energy.
    load: bool = False  # Whether load stepping scales it.
    detection: Detection | None = None  # Finds its elements, if its connectivity is dynamic.
    primal_dual: TracedDual | None = None
    labels: Indices | None = None  # What messages call its elements.
    _latest: list[tuple[IndexTables, "AssemblyTerm"]] = field(default_factory=list, init=False)

    def at(self, arrays: Sequence[Floats]) -> "AssemblyTerm":
        """With the elements that it has at these values."""
        if self.detection is None:
            return self
        tables = self.detection.finder.tables(self.detection.given(arrays))
        for known, term in self._latest:
            if known is tables:
                return term
        inputs, outputs = (
            tuple(RowAccess(a.array, a.width, tables[a.dynamic]) if a.dynamic else a for a in side)
            for side in (self.inputs, self.outputs)
        )
        count = next(len(tables[a.dynamic].indices) for a in self.inputs if a.dynamic)
        term = replace(self, count=count, inputs=inputs, outputs=outputs, detection=None)
        self._latest[:] = [(tables, term)]
        return term

    def positions(self, arrays: Sequence[int]) -> functions.Positions:
        """Which of the function's inputs read these arrays."""
        return tuple(i for i, access in enumerate(self.inputs) if access.array in arrays)

    def add_to(self, results: Sequence[Floats], arrays: Sequence[Floats], load: float = 1) -> None:
        if self.count and (written := functions.written(self.function)):
            outputs = [(self.outputs[i], first) for i, first in written]
            remote = is_remote(arrays[0])
            targets = [
                ScatterTarget(
                    results[a.array], a.width, a.indices(remote), i, a.shared, None, a.basis
                )
                for a, i in outputs
            ]
            weight = load if self.load else 1.0
            run = run_points if any(access.basis for access in self.inputs) else run_elements
            run(self.function, self.count, self.inputs, arrays, targets, weight)


@dataclass(frozen=True)
class Assembly:
    """The sum of terms, as a function from arrays of `sizes` to arrays of `results` numbers."""

    terms: tuple[AssemblyTerm, ...]
    sizes: tuple[int, ...]
    results: tuple[int, ...]
    gpu: int | None = None  # Where `from_host` works.

    def __call__(self, arrays: Sequence[Floats], load: float = 1) -> list[Floats]:
        results = [namespace(arrays[0]).zeros(size) for size in self.results]
        for term in self.terms:
            term.at(arrays).add_to(results, arrays, load)
        return results

    def from_host(self, arrays: Sequence[Floats]) -> list[Floats]:
        """As a call, for arrays that are on the host, as the results will be."""
        with using(self.gpu):
            return [fetch(r) for r in self([put(a, self.gpu is not None) for a in arrays])]

    @property
    def detections(self) -> list[Detection]:
        return list(dict.fromkeys(term.detection for term in self.terms if term.detection))

    def gradient(self, array: int) -> "Assembly":
        """The gradient of a sum of energies by one array, minus any forces on that array."""
        terms = []
        for term in self.terms:
            if term.conservative and (positions := term.positions([array])):
                function = functions.pulled(term.function, positions, seeded=True)
            elif not term.conservative and term.inputs[0].array == array:
                function, positions = functions.negated(term.function), (0,)
            else:
                continue
            outputs = tuple(term.inputs[i]._replace(array=0) for i in positions)
            terms.append(replace(term, function=function, outputs=outputs))
        return Assembly(tuple(terms), self.sizes, (self.sizes[array],), self.gpu)

    def pushed(self, varied: Sequence[int]) -> "Assembly":
        """The JVP: from the arrays and the tangents of those `varied`, to the results'."""
        terms, first = [], len(self.sizes)
        for term in self.terms:
            if positions := term.positions(varied):
                tangents = _renumbered(term, positions, varied, first)
                function = functions.pushed(term.function, positions)
                terms.append(replace(term, function=function, inputs=term.inputs + tangents))
        sizes = self.sizes + tuple(self.sizes[i] for i in varied)
        return Assembly(tuple(terms), sizes, self.results, self.gpu)

    def pulled(self, wanted: Sequence[int]) -> "Assembly":
        """The VJP: from the arrays and the results' cotangents, to those of the `wanted` arrays."""
        terms, first = [], len(self.sizes)
        for term in self.terms:
            if positions := term.positions(wanted):
                inputs = *term.inputs, *[a._replace(array=first + a.array) for a in term.outputs]
                outputs = _renumbered(term, positions, wanted, 0)
                function = functions.pulled(term.function, positions)
                terms.append(replace(term, function=function, inputs=inputs, outputs=outputs))
        results = tuple(self.sizes[i] for i in wanted)
        return Assembly(tuple(terms), self.sizes + self.results, results, self.gpu)

    def on(self, graph: Graph, operands: Sequence[Operand]) -> Indices:
        """Add the assembly to a graph, and return the slots of all its results in a row."""
        if not self.terms:
            return np.full(sum(self.results), ZERO)
        node = AssemblyNode(self, operands)
        return node(graph, node.layout.slots(operands))


def _renumbered(
    term: AssemblyTerm, positions: functions.Positions, arrays: Sequence[int], first: int
) -> tuple[RowAccess, ...]:
    accesses = [term.inputs[i] for i in positions]
    return tuple(a._replace(array=first + arrays.index(a.array)) for a in accesses)


def _split(flat: Indices, sizes: Sequence[int]) -> list[Indices]:
    return np.split(flat, np.cumsum(sizes, dtype=int))[:-1]


class OperandLayout:
    """How a list of arrays maps to the one flat input of a node.

    The arrays that are traced lie in that input in a row. Those of known values are kept here.
    """

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.known = [None if is_slots(operand) else operand for operand in operands]
        self.spans: dict[int, slice] = {}
        self.size = 0
        for i, operand in enumerate(operands):
            if is_slots(operand):
                self.spans[i] = slice(self.size, self.size + len(operand))
                self.size += len(operand)

    def slots(self, operands: Sequence[Operand]) -> Indices:
        return np.concatenate([operands[i] for i in self.spans])

    def parts(self, flat: np.ndarray) -> dict[int, np.ndarray]:
        """By the number of each traced array, its part of something laid out like the input."""
        return {i: flat[span] for i, span in self.spans.items()}

    def operands(self, flat: np.ndarray) -> list[Operand]:
        parts = self.parts(flat)
        return [parts[i] if known is None else known for i, known in enumerate(self.known)]

    def wanted(self, mask: Mask) -> list[int]:
        """The arrays that have an entry in a mask over the input."""
        return [i for i, part in self.parts(mask).items() if part.any()]


class AssemblyNode(Node):
    """An assembly as a node of the graph."""

    def __init__(self, assembly: Assembly, operands: Sequence[Operand]) -> None:
        self.assembly, self.layout = assembly, OperandLayout(operands)
        self.size = sum(assembly.results)

    def value(self, *operands: Floats) -> Floats:
        return np.concatenate(self.assembly.from_host(self.layout.operands(operands[0])))

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        operands, rows = self.layout.operands(block.operands[0]), []
        for row in tangents:
            varied = {i: slots for i, slots in self.layout.parts(row).items() if slots.any()}
            rows.append(self.assembly.pushed([*varied]).on(graph, [*operands, *varied.values()]))
        return np.array(rows)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Mask) -> Indices:
        operands, arrays = self.layout.operands(block.operands[0]), self.layout.wanted(wanted)
        back, pulled = self.assembly.pulled(arrays), np.full((len(cotangents), len(wanted)), ZERO)
        for row, result in zip(cotangents, pulled, strict=True):
            if row.any():
                slots = back.on(graph, [*operands, *_split(row, self.assembly.results)])
                for i, part in zip(arrays, _split(slots, back.results), strict=True):
                    result[self.layout.spans[i]] = part
        return pulled
