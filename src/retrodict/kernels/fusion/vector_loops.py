"""A large function as a few vectorised loops, which the interpreter calls in turn.

A loop takes (arguments, own memory, table). The table has its length, each leaf's first position,
and rows of shifts from there. A row serves a few members whose operands are evenly spaced. The code
depends on the formula and the spacing alone, so a finer grid compiles nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...graph.derivatives import COPY
from ...graph.function import Function, needed_blocks
from ...graph.graph import Block, Floats, Graph, Indices
from ...graph.operations import ADD, MUL, Op, Term
from ...graph.regroup import regrouped
from ..blas import BlasProduct
from ..elementary import FORMULAS
from ..emit import Emitter, Register, number
from ..interpreter import Assembler
from ..kernel import Kernel, aligned
from ..machine import simd_width
from ..unrolled import Port
from .grouping import DUAL, OWN, FusedLoop, Fusion

_MAX_BLOCKS = 3000  # More are left only by a recurrence, which has nothing to vectorise.
_MAX_FORMULAS = 100, 250  # With sums fused, and without. Each takes a few ms to compile.
_MAX_STEPS = 20_000  # In all formulas.


class _LeafAccess(NamedTuple):
    """How a loop reaches one leaf."""

    argument: int
    wide: bool
    column: int | None  # Of the table. None if all members have one place.
    spacing: int  # From one member to the next.
    literal: str  # Its value, if that is one constant for all members.
    first_lane: int  # The leaf whose value it is, or starts with.


def fuse(function: Function, ports: Sequence[Port], lanes: int = 1) -> Callable[[], Kernel] | None:
    """A maker of kernels, with ports as for `unroll`; or None if loops would not serve.

    Only elementwise operations and sums may read wide values.
    """
    function = regrouped(function)
    if len(function.blocks) > _MAX_BLOCKS:
        return None
    for plain, most in zip((False, True), _MAX_FORMULAS, strict=True):
        fusion = Fusion(function, ports, lanes, plain)
        groups = fusion.groups()
        if len({fusion.hashes[group[0]] for group in groups}) <= most:
            break
    else:
        return None
    steps = list(fusion.steps(groups))
    if sum(map(len, {step.formula for step in steps if type(step) is FusedLoop})) > _MAX_STEPS:
        return None

    read = {port.argument for port in ports[: len(function.inputs)]}
    program: list[Any] = []
    for step in steps:
        if type(step) is FusedLoop:
            program += _compiled(step, fusion.constants, lanes, step.target.argument in read)
        else:
            program.append(step.compiled() if type(step) is BlasProduct else step)
    constants, size = fusion.constants, fusion.memory

    def make() -> Kernel:
        assembler, memory = Assembler(), aligned(size)
        for step in program:
            if type(step) is Block:
                assembler.block(step)
            else:
                assembler.loop(*step)
        memory[: len(constants)] = constants
        return assembler.kernel(memory)

    return make


def _compiled(
    loop: FusedLoop, constants: Floats, lanes: int, updates: bool
) -> Iterator[tuple[Kernel, np.ndarray]]:
    """Kernels and their tables: vectorised where the members are evenly spaced, then the rest."""
    leaves, wide = [*loop.leaves, loop.target], loop.target.wide
    places = np.array([leaf.positions for leaf in leaves], np.int32)
    starts = [(leaf.argument, leaf.positions.item(0)) for leaf in leaves]
    first_lanes = [
        j if np.array_equal(places[i], places[j := starts.index(start)]) else i
        for i, start in enumerate(starts)
    ]
    fixed = (places == places[:, :1]).all(axis=1)
    fixed[-1] = False
    cells = min(simd_width(), max(2 * simd_width() // lanes, 1)) if wide else simd_width()

    def version(cells: int, spacings: Indices, rows: np.ndarray) -> tuple[Kernel, np.ndarray]:
        shifts, columns, accesses = rows - rows[:, :1], dict[bytes, int](), []
        for i, leaf in enumerate(leaves):  # Leaves that move together share a column.
            column = None if fixed[i] else columns.setdefault(shifts[i].tobytes(), len(columns))
            literal = number(constants[starts[i][1]]).name if leaf.constant and fixed[i] else ""
            facts = column, spacings.item(i), literal, first_lanes[i]
            accesses.append(_LeafAccess(leaf.argument, leaf.wide, *facts))
        body = np.array([np.frombuffer(column, np.int32) for column in columns]).T.ravel()
        table = np.concatenate([[len(body)], rows[:, 0], body], dtype=np.int32)
        return _kernel(loop.formula, tuple(accesses), cells, lanes if wide else 1), table

    least = 2 * cells  # Members that make a further version worth its compiling.
    while cells > 1 and places.shape[1] >= least:
        spacings, firsts, covered = _chunks(places, cells, overlap=not updates)
        if np.count_nonzero(covered) < least:
            break
        yield version(cells, spacings, places[:, firsts])
        places, least = places[:, ~covered], max(least, places.shape[1] // 4)
    if places.size:
        yield version(1, np.zeros(len(places), np.intp), places)


def _chunks(places: np.ndarray, cells: int, overlap: bool) -> tuple[Indices, Indices, np.ndarray]:
    """The commonest spacing, the first member of each chunk that has it, and a mask of all such.

    With `overlap`, the last chunk of a run reaches back and computes some members again.
    """
    gaps = np.diff(places)
    sample = gaps[:, (np.arange(64) * 0.618034 % 1 * gaps.shape[1]).astype(int)]
    spacings = sample[:, (sample[:, :, None] == sample[:, None]).all(axis=0).sum(axis=0).argmax()]
    breaks = 1 + np.flatnonzero((gaps != spacings[:, None]).any(axis=0))
    firsts = np.append(0, breaks)
    lengths = np.append(breaks, places.shape[1]) - firsts
    counts = (lengths + overlap * (cells - 1)) // cells * (lengths >= cells)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    starts = firsts.repeat(counts) + np.minimum(cells * within, (lengths - cells).repeat(counts))
    covered = np.zeros(places.shape[1], bool)
    covered[starts[:, None] + np.arange(cells)] = True
    return spacings, starts, covered


@lru_cache(maxsize=1024)
def _kernel(formula: Any, accesses: tuple[_LeafAccess, ...], cells: int, lanes: int) -> Kernel:
    return _LoopEmitter(cells, lanes).kernel(formula, accesses)


class _LoopEmitter(Emitter):
    """A plain value is a vector with an entry for each cell. A wide one has `lanes` for each."""

    def __init__(self, cells: int, lanes: int) -> None:
        super().__init__(cells * lanes)
        self.cells, self.lanes = cells, lanes
        self.arguments, own, self.table = map(self.argument, (1, 2, 3))
        self.bases = {OWN: own}

    def entries(self, wide: bool) -> int:
        return self.width if wide else self.cells

    def type(self, wide: bool) -> str:
        return f"<{self.entries(wide)} x double>"

    def kinds(self, wide: bool) -> tuple[str, str]:
        return f"<{self.entries(wide)} x i1>", f"v{self.entries(wide)}f64"

    def shuffle(self, size: int, a: str, b: str, picks: Any) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        kind = f"<{size} x double>"
        return self.set(f"shufflevector {kind} {a}, {kind} {b}, <{len(picks)} x i32> <{mask}>")

    def splat(self, value: Register) -> Register:
        if value.wide or not value.name.startswith("%"):
            return Register(value.name, True)
        picks = np.arange(self.width) // self.lanes
        return Register(self.shuffle(self.cells, value.name, "poison", picks), True)

    def word(self, row: str, column: int) -> str:
        entry = self.set(f"load i32, ptr {self.offset(row, column, 'i32')}")
        return self.set(f"sext i32 {entry} to i64")

    def read(self, access: _LeafAccess, pointer: str) -> Register:
        size, spacing = self.lanes if access.wide else 1, access.spacing
        if spacing == size:
            return self.load(pointer, 0, access.wide)
        parts = [
            self.set(f"load <{size} x double>, ptr {self.offset(pointer, i * spacing)}, align 8")
            for i in range(self.cells if spacing else 1)
        ]
        if not spacing:
            picks = np.arange(self.entries(access.wide)) % size
            return Register(self.shuffle(size, parts[0], "poison", picks), access.wide)
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts, size = [self.shuffle(size, *pair, range(2 * size)) for pair in pairs], 2 * size
        return Register(parts[0], access.wide)

    def write(self, value: Register, access: _LeafAccess, pointer: str) -> None:
        size = self.lanes if access.wide else 1
        if access.spacing == size or self.cells == 1:
            self.store(value, pointer, 0)
            return
        for i in range(self.cells):
            picks = range(i * size, (i + 1) * size)
            part = self.shuffle(self.entries(value.wide), value.name, "poison", picks)
            where = self.offset(pointer, i * access.spacing)
            self.lines.append(f"store <{size} x double> {part}, ptr {where}, align 8")

    def operate(self, op: Op, operands: Sequence[Register]) -> Register:
        wide = any(value.wide for value in operands)
        if op is COPY:
            return operands[0]
        if op is DUAL:
            first, rest = (self.splat(value).name for value in operands)
            picks = [i + self.width * bool(i % self.lanes) for i in range(self.width)]
            return Register(self.shuffle(self.width, first, rest, picks), True)
        if op in FORMULAS:
            return self.expand(op, operands)
        if op.llvm:
            return self.apply(op, operands, fuse=wide)
        kind, result = self.type(wide), "poison"
        vectors = [(self.splat(value) if wide else value).name for value in operands]
        for i in range(self.entries(wide)):
            scalars = [Register(self.set(f"extractelement {kind} {x}, i64 {i}")) for x in vectors]
            entry = self.apply(op, scalars).name
            result = self.set(f"insertelement {kind} {result}, double {entry}, i64 {i}")
        return Register(result, wide)

    def expand(self, op: Op, operands: Sequence[Register]) -> Register:
        """An elementary function as arithmetic."""
        graph = Graph()
        known = dict(zip(graph.symbols(len(operands)).tolist(), operands, strict=True))
        result = FORMULAS[op](*[Term(graph, slot) for slot in known]).slots
        for inner, slots, start, _ in needed_blocks(graph, 0, [result])[0]:
            values = [
                known.get(s) or Register(_uniform(number(graph.values.item(s)).name)) for s in slots
            ]
            known[start] = self.operate(inner, values)
        return known[result]

    def kernel(self, formula: Any, accesses: Sequence[_LeafAccess]) -> Kernel:
        for argument in sorted({access.argument for access in accesses} - {OWN}):
            where = self.offset(self.arguments, argument, "ptr")
            self.bases[argument] = self.set(f"load ptr, ptr {where}")
        firsts = [
            self.offset(self.bases[access.argument], self.word(self.table, 1 + i))
            for i, access in enumerate(accesses)
        ]
        hoisted = {
            i: Register(_uniform(access.literal))
            if access.literal
            else self.read(access, firsts[i])
            for i, access in enumerate(accesses)
            if access.column is None
        }
        rows = self.offset(self.table, 1 + len(accesses), "i32")
        columns = 1 + max(access.column or 0 for access in accesses)
        with self.loop(self.word(self.table, 0), columns) as index:
            row, carriers = self.offset(rows, index, "i32"), _carriers(formula, accesses)

            def pointer(leaf: int) -> str:
                return self.offset(firsts[leaf], self.word(row, accesses[leaf].column or 0))

            @cache
            def value(i: int) -> Register:
                if i in carriers:
                    lanes, picks = value(carriers[i]).name, range(0, self.width, self.lanes)
                    return Register(self.shuffle(self.width, lanes, "poison", picks))
                if type(step := formula[i]) is not int:
                    return self.operate(step[0], [value(operand) for operand in step[1]])
                if step in hoisted:
                    return hoisted[step]
                return self.read(accesses[step], pointer(step))

            self.write(value(len(formula) - 1), accesses[-1], pointer(-1))
        return self.finish()


def _carriers(formula: Any, accesses: Sequence[_LeafAccess]) -> dict[int, int]:
    """For plain steps, wide ones that have the same value in their first lane.

    A row of lanes starts with its value, so a linear stencil's derivative gives its value too.
    """
    numbers: dict[Any, int] = {}
    first_lanes, wide = list[int](), list[bool]()
    for step in formula:
        if type(step) is int:
            key: Any = accesses[step].literal or accesses[step].first_lane
            wide.append(accesses[step].wide)
        else:
            op, operands = step[0], [first_lanes[i] for i in step[1]]
            key = op, *(sorted(operands) if op is ADD or op is MUL else operands)
            wide.append(any(wide[i] for i in step[1]))
        first_lanes.append(numbers.setdefault(key, len(numbers)))
    carrying = {first: i for i, first in enumerate(first_lanes) if wide[i]}
    return {i: carrying[k] for i, k in enumerate(first_lanes) if k in carrying and not wide[i]}


def _uniform(literal: str) -> str:
    return f"splat (double {literal})"
