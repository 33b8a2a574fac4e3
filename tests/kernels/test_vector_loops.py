"""Loops against NumPy's evaluation of the same function."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from large_models import PARAMETERS, START, STYLES, brusselator, looped, traced
from support import close

from retrodict.graph import operations as ops
from retrodict.graph.function import define
from retrodict.graph.regroup import regrouped
from retrodict.graph.structure import sum_runs
from retrodict.kernels.compiler import compiled, compiled_on_duals, on_duals
from retrodict.kernels.fusion import vector_loops
from retrodict.kernels.unrolled import Port


def in_loops(function, *arguments):
    ports = [Port(i + 1) for i in range(len(arguments) + len(function.outputs))]
    results = [np.full(len(slots), np.nan) for slots in function.outputs]
    vector_loops.fuse(function, ports)()(*arguments, *results)
    return results


def model(style):
    return traced(lambda t, y, p: style(t[0], y, p), 1, len(START), len(PARAMETERS))


@pytest.mark.parametrize("style", STYLES)
def test_every_style_becomes_loops(style):
    (rates,) = in_loops(model(style), np.array([0.3]), START, PARAMETERS)
    close(rates, style(0.3, START, PARAMETERS), 1e-12, 1e-13)


@pytest.mark.parametrize(("style", "lanes"), list(zip(STYLES, [16, 2, 8, 4, 2] * 2, strict=True)))
def test_derivatives_in_lanes(style, lanes):
    function, active = regrouped(model(style)), np.arange(0, len(PARAMETERS), 2)
    random = np.random.default_rng(0)
    y = np.column_stack([START, random.normal(size=(len(START), lanes - 1))]).ravel()
    p = np.append(PARAMETERS, random.normal(size=len(active) * lanes))
    compiled_on_duals(function, lanes, active, (0,))()(np.ones(1), y, p, rates := 0 * y)
    close(rates, on_duals(function, lanes, active, (0,))(1, y, p)[0], 1e-11, 1e-12)


def test_a_loop_over_cells_is_a_few_blocks():
    function = model(looped)
    assert len(function.blocks) > 4000
    assert len(regrouped(function).blocks) < 20
    close(regrouped(function)(0, START, PARAMETERS)[0], looped(0, START, PARAMETERS), 0, 1e-13)


def test_a_finer_grid_compiles_nothing():
    def run(n):
        function = traced(lambda y, p: brusselator(0, y, p.reshape(n, n)), 2 * n * n, n * n)
        in_loops(function, np.ones(2 * n * n), np.ones(n * n))
        return vector_loops._kernel.cache_info().misses

    assert run(40) == run(90)


def test_an_update_in_place_adds_once():
    def body(graph, x, totals):
        return [ops.plus(graph, totals, np.where(np.arange(6001) % 19, np.roll(x, 3), 0))]

    function, x, totals = define(body, 6001, 6001), np.arange(6001.0), np.ones(6001)
    (expected,) = function(x, totals)
    compiled(function, updates=1)()(x, totals, totals)
    close(totals, expected, 0)


def test_a_recurrence_is_still_right():
    def f(y):
        for i in range(1, len(y)):
            y[i] = np.sin(y[i - 1]) * y[i]
        return y

    x = np.linspace(1, 2, 1800)
    compiled(traced(lambda y: f(y.copy()), len(x)))()(x, result := 0 * x)
    close(result, f(x), 1e-13)


@pytest.mark.parametrize("shape", [(1, 90, 70), (90, 70, 1), (1, 5000, 1), (17, 19, 23)])
@pytest.mark.parametrize("layout", ["rows", "columns", "part", "scattered", "computed"])
def test_products_go_through_blas(shape, layout):
    def factor(x, rows, columns):
        return {
            "rows": lambda: x[: rows * columns].reshape(rows, columns),
            "columns": lambda: x[: rows * columns].reshape(columns, rows).T,
            "part": lambda: x[: rows * (columns + 1)].reshape(rows, -1)[:, 1:],
            "scattered": lambda: x[::-2][: rows * columns].reshape(rows, columns),
            "computed": lambda: (x[: rows * columns] ** 2).reshape(columns, rows).T,
        }[layout]()

    def f(x):
        return (factor(x, *shape[:2]) @ factor(x[7:], *shape[1:])).ravel()

    x = np.random.default_rng(0).normal(size=13_000)
    function = traced(f, len(x))
    assert function.work < 2 * len(x)
    close(in_loops(function, x)[0], f(x), 1e-11, 1e-11)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(20, 70))
def test_random_graphs(seed, n):
    random = np.random.default_rng(seed)
    table = [ops.ADD, ops.MUL, ops.SUB, ops.MAX, ops.LT, ops.SELECT, ops.TANH, ops.COS, ops.ABS]

    def body(graph, x):
        known = [x, graph.constants(random.integers(3, size=n))]

        def pick():
            a = known[-1 - min(random.geometric(0.4) - 1, len(known) - 1)]
            return [a, np.roll(a, 2), a[::-1], a[[3] * n], random.permutation(a)][
                random.integers(5)
            ]

        for op in random.choice(table, 6):
            known.append(graph.apply(op, *[pick() for _ in op.slopes]))
        counts = random.choice([1, 2, 11, 150], n)
        known.append(sum_runs(graph, random.choice(pick(), (1, counts.sum())), counts)[0])
        return [graph.apply(ops.ADD, pick(), pick()), np.concatenate([pick(), x[:3]])]

    function, x = define(body, n), random.normal(size=n)
    for result, expected in zip(in_loops(function, x), function(x), strict=True):
        close(result, expected, 1e-11, 1e-12)
