"""Matrix products in native code, by the BLAS that SciPy ships."""

import ctypes
from importlib import import_module
from typing import NamedTuple

import numpy as np

from ..graph.graph import ONE, ZERO, Block, Indices
from ..trace.library.numpy import products
from .emit import Emitter
from .kernel import Kernel
from .machine import exported, once

_ARGUMENTS = {"dgemm": 13, "dgemv": 11, "dsyrk": 10, "dtrsm": 11, "dpotrf": 5}
_LAPACK = {"dpotrf"}


@once
def routine(name: str) -> Kernel:
    """A kernel whose arguments are those of a Fortran routine. Its integers have 32 bits."""
    code = Emitter()
    return _calling(code, name, [code.argument(1 + i) for i in range(_ARGUMENTS[name])])


def _calling(code: Emitter, name: str, pointers: list[str]) -> Kernel:
    """The routine's address is in the kernel's state, so that the code can be cached."""
    function = code.set(f"load ptr, ptr {code.offset(code.argument(0), 1, 'ptr')}")
    code.lines.append(f"call void {function}({', '.join(f'ptr {p}' for p in pointers)})")
    library = import_module(f"scipy.linalg.cython_{'lapack' if name in _LAPACK else 'blas'}")
    location = exported(library.__pyx_capi__[name])[1]
    caller = code.finish()
    return Kernel(caller.address, caller, state=(ctypes.c_int64 * 2)(0, location))


@once
def _on_table(name: str) -> Kernel:
    """The routine as a loop of (arguments, own memory, table).

    For each of the routine's arguments the table has a number and a position. Numbers from 1 up are
    the arguments, 0 is the own memory, and −1 makes the position itself the argument.
    """
    code = Emitter()
    arguments, own, table = map(code.argument, (1, 2, 3))
    pointers = []
    for i in range(_ARGUMENTS[name]):
        entry = code.offset(table, 2 * i + 1, "i32")
        which, position = (
            code.set(f"sext i32 {code.set(f'load i32, ptr {at}')} to i64")
            for at in (code.offset(table, 2 * i, "i32"), entry)
        )
        given = code.set(f"icmp sgt i64 {which}, 0")
        index = code.set(f"select i1 {given}, i64 {which}, i64 0")
        base = code.set(f"load ptr, ptr {code.offset(arguments, index, 'ptr')}")
        place = code.offset(code.set(f"select i1 {given}, ptr {base}, ptr {own}"), position)
        itself = code.set(f"icmp slt i64 {which}, 0")
        pointers.append(code.set(f"select i1 {itself}, ptr {entry}, ptr {place}"))
    return _calling(code, name, pointers)


class StridedMatrix(NamedTuple):
    """Entry (i, j) is at `start + i * down + j * across` of an argument."""

    argument: int
    start: int
    rows: int
    columns: int
    down: int
    across: int

    @staticmethod
    def at(argument: int, places: Indices) -> "StridedMatrix | None":
        """The matrix in these places, if BLAS can read it there."""
        (rows, columns), start = places.shape, places.item(0)
        down, across = (1, rows) if products.by_columns(places) else (columns, 1)
        if down == 1 and min(rows, columns) > 1:
            across = max(places.item(0, 1) - start, rows)
        elif min(rows, columns) > 1:
            down = max(places.item(1, 0) - start, columns)
        even = start + down * np.arange(rows)[:, None] + across * np.arange(columns)
        matrix = StridedMatrix(argument, start, rows, columns, down, across)
        return matrix if np.array_equal(places, even) else None

    @property
    def T(self) -> "StridedMatrix":
        return self._replace(
            rows=self.columns, columns=self.rows, down=self.across, across=self.down
        )

    def for_fortran(self) -> tuple[int, tuple[int, int], int]:
        """The flag that says whether it is stored transposed, its place, and its leading stride."""
        plain = self.down == 1 and self.across >= self.rows
        stride = self.across if plain else self.down
        return ord("N" if plain else "T"), (self.argument, self.start), stride


class BlasProduct(NamedTuple):
    """a @ b, written row by row into the own memory from `start`."""

    a: StridedMatrix
    b: StridedMatrix
    start: int

    def compiled(self) -> tuple[Kernel, np.ndarray]:
        """A loop and its table. Fortran goes by columns, so it is asked for bᵀaᵀ."""
        a, b = self.a, self.b
        one, zero, result = (0, ONE), (0, ZERO), (0, self.start)
        if b.columns == 1 or a.rows == 1:
            matrix, vector = (a, b) if b.columns == 1 else (b.T, a)
            flag, *stored = matrix.for_fortran()
            shape = (matrix.rows, matrix.columns)[:: 1 if flag == ord("N") else -1]
            x = vector.argument, vector.start
            name, words = "dgemv", [flag, *shape, one, *stored, x, 1, zero, result, 1]
        else:
            (b_flag, *left), (a_flag, *right) = b.T.for_fortran(), a.T.for_fortran()
            sizes = b.columns, a.rows, a.columns
            name = "dgemm"
            words = [b_flag, a_flag, *sizes, one, *left, *right, zero, result, b.columns]
        table = [word if type(word) is tuple else (-1, word) for word in words]
        return _on_table(name), np.array(table, np.int32).ravel()


def products_of(block: Block) -> list[tuple[Indices, Indices]]:
    """The slots of both factors of each matrix product that a block computes, if it is such."""
    if not isinstance(block.op, products.Product):
        return []
    factors = block.op.split(block.operands[0])
    a, b = (slots.reshape(-1, *slots.shape[-2:]) for slots in factors)
    return list(zip(a, b, strict=True))
