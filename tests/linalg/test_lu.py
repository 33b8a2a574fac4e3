"""The sparse factorisation against LAPACK's dense one."""

import signal

import numpy as np
import pytest
import scipy.sparse as sparse
from hypothesis import given
from hypothesis import strategies as st
from support import close

import retrodict as rd
from retrodict.linalg.lu import LU, Pattern
from retrodict.linalg.native.state import FACTORISE, SOLVE, TRANSPOSED


def grid(side):
    line = sparse.diags_array([-1.3, 2.1, -0.7], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line).tocoo()


def factorised(matrix, **options):
    matrix = sparse.coo_array(matrix)
    lu = LU(Pattern(matrix.row, matrix.col, matrix.shape[0], **options), "the factors")
    lu.kernel(np.array([FACTORISE], float), matrix.data)
    return lu


def solved(lu, b, asked=SOLVE):
    lu.kernel(np.array([asked], float), x := b.copy())
    return x


def check(matrix, pivotings=0, **options):
    lu, dense = factorised(matrix, **options), sparse.coo_array(matrix).toarray()
    b = np.cos(np.arange(len(dense)))
    close(solved(lu, b), np.linalg.solve(dense, b), 1e-9, 1e-11)
    close(solved(lu, b, TRANSPOSED), np.linalg.solve(dense.T, b), 1e-9, 1e-11)
    assert lu.pivotings == pivotings


def test_a_long_factorisation_lets_python_run(monkeypatch):
    matrix = np.random.default_rng(0).normal(size=(600, 600)) + 600 * np.eye(600)
    check(matrix)
    monkeypatch.setattr(
        "retrodict.linalg.lu.checkpoint", lambda: signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        factorised(matrix)


@given(st.integers(0, 2**32), st.integers(1, 120), st.sampled_from([0, 0.01, 0.04, 0.2, 1]))
def test_random_patterns(seed, n, density):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(n, n)) * (random.random((n, n)) < density)
    check(matrix + np.diag(1 + np.abs(matrix).sum(axis=1)))


def test_a_grid_fills_in_little():
    check(grid(20))
    matrix = grid(100)
    assert Pattern(matrix.row, matrix.col, 10_000).analysis.stored < 600_000  # A band has 2e6.


def test_a_full_row_and_column_go_last():
    matrix = sparse.eye_array(900).tolil() * 3.0
    matrix[0, 1:], matrix[1:, 0] = 0.01, 0.02
    check(matrix)
    assert factorised(matrix).pattern.analysis.stored < 20 * 900


def test_equations_in_any_order_need_no_pivoting():
    check(grid(15).toarray()[np.random.default_rng(0).permutation(225)])


def test_a_tiny_pivot_is_noticed():
    check(sparse.block_diag([[[1e-13, 1], [1, 1e-13]]] * 9), pivotings=1, anchored=18)


def test_a_singular_matrix_gives_nan():
    matrix = grid(12).toarray()
    matrix += matrix.T
    matrix -= np.diag(matrix.sum(axis=1))
    assert np.isnan(solved(factorised(matrix), np.ones(144))).all()


def test_factors_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setenv("RETRODICT_MEMORY", "0.05")
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(26, 26))
    matrix = sparse.kronsum(sparse.kronsum(line, line), line)
    with pytest.raises(rd.DataError, match=r"the factors would need \d+\.\d MB"):
        factorised(matrix)
