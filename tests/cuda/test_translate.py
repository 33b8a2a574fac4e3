"""Python that is translated to CUDA C++ means what it meant, or is refused."""

from __future__ import annotations

import itertools
import math

import numpy as np
import pytest
from support import close

from retrodict.kernels.cuda import runtime
from retrodict.kernels.cuda.translate import c_loops, c_structure
from retrodict.kernels.kernel import Doubles, Structure, structure

HALF = 0.5


@structure
class Tally(Structure):
    count: int
    most: int
    last: Doubles


@structure
class Ledger(Structure):
    tally: Tally


def clamped(x: float, low: float, high: float) -> float:
    return min(max(x, low), high, math.inf)


def exercise(a: float, b: float, out: Doubles) -> None:
    """Each line is one where C++ would differ, if it were copied as it stands."""
    a, b = b, a
    out[0], out[1] = a, clamped(a, -1.0, b)
    out[2] = 1.0 if -1 < a <= b else 0.0
    new = 3
    out[3] = new / 2 + abs(a * HALF) + a**2
    out[4] = out[5] = out[3] - 1
    for i in range(1, new + 4, 2):
        new -= 1
        if i == 3 or not a:
            continue
        out[5] += i
    while True:
        new += 2
        if new > 4:
            break
    out[6] = new * 1e9 * 1000 + (new << 40)


def note(ledger: Ledger, x: float) -> None:
    tally = ledger.tally
    if tally.count < tally.most:
        tally.last[tally.count] = x
        tally.count += 1


def translated(function, records, kernel):
    macros = "#define INLINE __device__ inline\n#define LOOPING INLINE\n#define UNROLL\n"
    head = "KERNEL each(Long count, const double* x, double* y) { if (item() >= count) return;"
    return runtime.kernel(
        "".join([macros, records, *c_loops([function], ()), head, kernel]), "each"
    )


def test_numbers_and_statements_mean_the_same(cupy):
    pairs = np.array([*itertools.product([-2.5, 0, 0.75, np.inf, np.nan], repeat=2)])
    expected, found = np.zeros((len(pairs), 7)), cupy.empty((len(pairs), 7))
    for (a, b), out in zip(pairs.tolist(), expected, strict=True):
        exercise(a, b, out)
    each = translated(exercise, "", "exercise(x[2 * item()], x[2 * item() + 1], y + 7 * item()); }")
    each(len(pairs), runtime.put(pairs), found)
    close(runtime.fetch(found), expected, 0)


def test_a_local_is_another_name_for_a_record(cupy):
    records = c_structure(Ledger, {"tally": {"most": 2}}, {"tally": {"last": 2}})
    kernel = """Ledger ledger{}; static_assert(sizeof(ledger) == 24, "A constant takes no room.");
        for (int i = 0; i < 3; i++) note(ledger, x[i]);
        copy(y, ledger.tally.last, 2); y[2] = ledger.tally.count; }"""
    found = cupy.empty(3)
    translated(note, records, kernel)(1, runtime.put(np.array([7.0, 8, 9])), found)
    assert runtime.fetch(found).tolist() == [7, 8, 2]


def remainder(i: int) -> int:
    return i % 2


def floor_division(i: int) -> int:
    return i // 2


def falling(out: Doubles) -> None:
    for i in range(3, 0, -1):
        out[i] = 0.0


def rebinding(ledger: Ledger, other: Ledger) -> None:
    tally = ledger.tally
    tally = other.tally
    tally.count = 0


@pytest.mark.parametrize("function", [remainder, floor_division, falling, rebinding])
def test_what_would_mean_something_else_is_refused(function):
    with pytest.raises(SyntaxError, match=f"{function.__name__} also runs on a GPU, which lacks"):
        c_loops([function], ())
