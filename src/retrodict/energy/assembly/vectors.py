"""Sums over elements, from arrays to arrays. The derivatives of such a sum are more of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...graph.function import Function
from ...graph.graph import ZERO, Block, Floats, Graph, Indices
from ...graph.structure import Node
from ...kernels.cuda.runtime import fetch, is_remote, namespace, put, using
from . import element_functions as formulas
from .connectivity import Source
from .element_loop import Access, Target, run_elements

Operand = Any  # A flat array: of floats if its values are known, and otherwise of slots.


def is_slots(operand: Operand) -> bool:
    return operand.dtype == np.intp


class Guided(NamedTuple):
    """A `terms.Guide`, with the numbers of its arrays."""

    model: "Piece"
    update: "Piece"
    anchor: int
    dual: int


@dataclass(frozen=True)
class Piece:
    """A function of one element, with the rows that it reads and those that it adds to."""

    name: str
    function: Function
    count: int
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    project: str | None = None
    conservative: bool = True  # Otherwise it gives forces on its first input, not an energy.
    load: bool = False  # Whether load stepping scales it.
    source: Source | None = None  # Finds its elements, if they follow the arrays' values.
    guide: Guided | None = None
    labels: Any = None  # What messages call its elements.
    _latest: list[Any] = field(default_factory=lambda: [(None, None)], init=False, compare=False)

    def at(self, arrays: Sequence[Floats]) -> "Piece":
        """With the elements that it has at these values."""
        if self.source is None:
            return self
        tables = self.source.finder.tables(self.source.given(arrays))
        known, piece = self._latest[0]
        if known is tables:
            return piece
        inputs, outputs = (
            tuple(Access(a.array, a.width, tables[a.found]) if a.found else a for a in side)
            for side in (self.inputs, self.outputs)
        )
        count = next(len(tables[a.found].indices) for a in self.inputs if a.found)
        piece = replace(self, count=count, inputs=inputs, outputs=outputs, source=None)
        self._latest[0] = tables, piece
        return piece

    def positions(self, arrays: Sequence[int]) -> formulas.Positions:
        return tuple(i for i, access in enumerate(self.inputs) if access.array in arrays)

    def add_to(self, results: Sequence[Floats], arrays: Sequence[Floats], load: float = 1) -> None:
        if self.count and (written := formulas.written(self.function)):
            outputs = [(self.outputs[i], first) for i, first in written]
            remote = is_remote(arrays[0])
            targets = [
                Target(results[a.array], a.width, a.indices(remote), i, a.shared)
                for a, i in outputs
            ]
            weight = load if self.load else 1.0
            run_elements(self.function, self.count, self.inputs, arrays, targets, weight)


@dataclass(frozen=True)
class Assembly:
    """The sum of pieces, as a function from arrays of `sizes` to arrays of `results` numbers."""

    pieces: tuple[Piece, ...]
    sizes: tuple[int, ...]
    results: tuple[int, ...]
    gpu: int | None = None  # Where `from_host` works.

    def __call__(self, arrays: Sequence[Floats], load: float = 1) -> list[Floats]:
        results = [namespace(arrays[0]).zeros(size) for size in self.results]
        for piece in self.pieces:
            piece.at(arrays).add_to(results, arrays, load)
        return results

    def from_host(self, arrays: Sequence[Floats]) -> list[Floats]:
        """As a call, for arrays that are on the host, as the results will be."""
        with using(self.gpu):
            return [fetch(r) for r in self([put(a, self.gpu is not None) for a in arrays])]

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(piece.source for piece in self.pieces if piece.source))

    def gradient(self, array: int) -> "Assembly":
        """Of a sum of energies. Forces count against it."""
        pieces = []
        for piece in self.pieces:
            if piece.conservative and (positions := piece.positions([array])):
                function = formulas.pulled(piece.function, positions, seeded=True)
            elif not piece.conservative and piece.inputs[0].array == array:
                function, positions = formulas.negated(piece.function), (0,)
            else:
                continue
            outputs = tuple(piece.inputs[i]._replace(array=0) for i in positions)
            pieces.append(replace(piece, function=function, outputs=outputs))
        return Assembly(tuple(pieces), self.sizes, (self.sizes[array],), self.gpu)

    def pushed(self, varied: Sequence[int]) -> "Assembly":
        """From the arrays and then the tangents of those `varied`, to the results' tangents."""
        pieces, first = [], len(self.sizes)
        for piece in self.pieces:
            if positions := piece.positions(varied):
                tangents = _renumbered(piece, positions, varied, first)
                function = formulas.pushed(piece.function, positions)
                pieces.append(replace(piece, function=function, inputs=piece.inputs + tangents))
        sizes = self.sizes + tuple(self.sizes[i] for i in varied)
        return Assembly(tuple(pieces), sizes, self.results, self.gpu)

    def pulled(self, wanted: Sequence[int]) -> "Assembly":
        """From the arrays and then the results' cotangents, to the cotangents of those `wanted`."""
        pieces, first = [], len(self.sizes)
        for piece in self.pieces:
            if positions := piece.positions(wanted):
                inputs = piece.inputs + tuple(
                    a._replace(array=first + a.array) for a in piece.outputs
                )
                outputs = _renumbered(piece, positions, wanted, 0)
                function = formulas.pulled(piece.function, positions)
                pieces.append(replace(piece, function=function, inputs=inputs, outputs=outputs))
        results = tuple(self.sizes[i] for i in wanted)
        return Assembly(tuple(pieces), self.sizes + self.results, results, self.gpu)

    def on(self, graph: Graph, operands: Sequence[Operand]) -> Indices:
        """The slots of all results, in a row."""
        if not self.pieces:
            return np.full(sum(self.results), ZERO)
        node = AssemblyNode(self, operands)
        return node(graph, node.layout.slots(operands))

    def push(self, graph: Graph, operands: Sequence[Operand], tangents: dict[int, Indices]) -> Any:
        """The slots of the results' tangent, from those of some arrays'."""
        varied = [i for i, slots in tangents.items() if slots.any()]
        return self.pushed(varied).on(graph, [*operands, *[tangents[i] for i in varied]])

    def pull(
        self, graph: Graph, operands: Sequence[Operand], cotangent: Indices, wanted: Sequence[int]
    ) -> dict[int, Indices]:
        """The slots of some arrays' cotangents, from those of the results'."""
        back = self.pulled(wanted if cotangent.any() else [])
        slots = back.on(graph, [*operands, *_split(cotangent, self.results)])
        return dict(zip(wanted, _split(slots, back.results), strict=False))


def _renumbered(
    piece: Piece, positions: formulas.Positions, arrays: Sequence[int], first: int
) -> tuple[Access, ...]:
    accesses = [piece.inputs[i] for i in positions]
    return tuple(a._replace(array=first + arrays.index(a.array)) for a in accesses)


def _split(flat: Any, sizes: Sequence[int]) -> list[Any]:
    return np.split(flat, np.cumsum(sizes, dtype=int))[:-1]


class Layout:
    """Which of a node's arrays are its inputs. The node itself keeps those of known values."""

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

    def parts(self, flat: Any) -> dict[int, Any]:
        return {i: flat[span] for i, span in self.spans.items()}

    def operands(self, flat: Any) -> list[Operand]:
        parts = self.parts(flat)
        return [parts.get(i, known) for i, known in enumerate(self.known)]

    def wanted(self, mask: Any) -> list[int]:
        return [i for i, part in self.parts(mask).items() if part.any()]

    def joined(self, parts: dict[int, Indices]) -> Indices:
        flat = np.full(self.size, ZERO)
        for i, part in parts.items():
            flat[self.spans[i]] = part
        return flat


class AssemblyNode(Node):
    def __init__(self, assembly: Assembly, operands: Sequence[Operand]) -> None:
        self.assembly, self.layout = assembly, Layout(operands)
        self.size = sum(assembly.results)

    def value(self, *operands: Any) -> Floats:
        return np.concatenate(self.assembly.from_host(self.layout.operands(operands[0])))

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        operands = self.layout.operands(block.operands[0])
        return np.array(
            [self.assembly.push(graph, operands, self.layout.parts(t)) for t in tangents]
        )

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        operands, arrays = self.layout.operands(block.operands[0]), self.layout.wanted(wanted)
        return np.array(
            [self.layout.joined(self.assembly.pull(graph, operands, c, arrays)) for c in cotangents]
        )
