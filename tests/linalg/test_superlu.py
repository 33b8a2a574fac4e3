"""Substitution with SuperLU's factors against LAPACK's dense solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import close

from retrodict.linalg.superlu import factorised


@given(st.integers(1, 40), st.integers(0, 2**16))
def test_solutions_and_pivots_of_matrices_that_need_exchanges(size, seed):
    random = np.random.default_rng(seed)
    dense = random.uniform(-1, 1, (size, size)) * (random.random((size, size)) < 0.2)
    dense = random.permutation(dense + np.diag(1 + np.abs(dense).sum(axis=1)))
    factors, b = factorised(sparse.csc_matrix(dense)), random.standard_normal(size)
    close(factors.solve(b), np.linalg.solve(dense, b), 1e-10, 1e-13)
    close(factors.solve(b, transposed=True), np.linalg.solve(dense.T, b), 1e-10, 1e-13)
    close(abs(factors.pivots.prod()), abs(np.linalg.det(dense)), 1e-10)


def test_a_singular_matrix_has_no_factors():
    assert factorised(sparse.csc_matrix([[1.0, 2.0], [2.0, 4.0]])) is None


def test_zero_pivots_among_huge_entries_are_not_taken_for_a_lack_of_memory():
    assert factorised(sparse.csc_matrix(1e40 * (np.eye(3, k=1) + np.eye(3, k=-1)))) is None


def test_a_failed_allocation_is_not_taken_for_a_singular_matrix(monkeypatch):
    def failing(*arguments, **options):
        raise RuntimeError  # As SciPy does when SuperLU aborts.

    monkeypatch.setattr("retrodict.linalg.superlu.splu", failing)
    with pytest.raises(MemoryError, match="SuperLU"):
        factorised(sparse.csc_matrix(np.eye(2)))
