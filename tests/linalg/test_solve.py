"""rd.linear_solve."""

import numpy as np
import pytest
from energy_problems import block
from scipy import sparse

import retrodict as rd
from retrodict.linalg import factoriser


@pytest.fixture(scope="module")
def floating():
    position, _, elastic = block((8, 4, 4))
    return elastic.hessian(position)


@pytest.fixture(scope="module")
def clamped(floating):
    return floating[75:, 75:]


def assert_solves(matrix, method="auto"):
    b = matrix @ np.cos(np.arange(matrix.shape[0]))
    x = rd.linear_solve(matrix, b, method)
    assert np.abs(matrix @ x - b).max() <= 1e-9 * np.abs(b).max()


@pytest.mark.parametrize("scale", [1, 1e-40, 1e40])
@pytest.mark.parametrize("method", ["auto", "cholesky", "pcg"])
def test_definite_systems_in_any_units(clamped, method, scale):
    assert_solves(scale * clamped, method)


def test_the_analysis_is_kept(clamped):
    shuffled = np.random.default_rng(0).permutation(clamped.shape[0])
    matrix = clamped[shuffled][:, shuffled]
    assert_solves(matrix, "cholesky")
    analyses = factoriser._analysis.cache_info().misses
    assert_solves(2 * matrix, "cholesky")
    assert factoriser._analysis.cache_info().misses == analyses


def test_a_zero_may_be_stored_on_one_side_of_the_diagonal():
    entries = [2.0, 0, 3, 0, 4], [0, 2, 1, 1, 2], [0, 2, 3, 5]
    assert_solves(sparse.csr_array(entries), "cholesky")


def test_cholesky_where_every_unknown_is_tied_to_the_first():
    n = 20_000
    spokes = sparse.coo_array((np.ones(n), (np.zeros(n, int), np.arange(n))), (n, n))
    diagonal = sparse.diags_array(np.append(n, np.full(n - 1, 2.0)))
    assert_solves(spokes + spokes.T + diagonal, "cholesky")
    with pytest.raises(rd.SolveError, match="positive definite"):
        assert_solves(spokes + spokes.T + diagonal / 4, "cholesky")


def test_indefinite_and_unsymmetric_matrices_need_auto(clamped):
    shifted = clamped - 2e4 * sparse.eye_array(clamped.shape[0])
    for matrix in (shifted, clamped + 0.1 * sparse.triu(clamped), np.array([[0.0, 1], [1, 0]])):
        assert_solves(matrix)
        for method in ("cholesky", "pcg"):
            with pytest.raises(rd.SolveError, match="positive definite"):
                assert_solves(matrix, method)


@pytest.mark.parametrize("method", ["auto", "cholesky", "pcg"])
def test_a_body_that_floats_is_singular(floating, method):
    with pytest.raises(rd.SolveError, match="singular"):
        rd.linear_solve(floating, np.ones(floating.shape[0]), method)


def test_shapes_and_derivatives_follow_the_right_hand_side():
    matrix = np.array([[2.0, 1, 0, 0], [0, 3, 1, 0], [0, 0, 4, 1], [1, 0, 0, 5]])
    inverse, b = np.linalg.inv(matrix), np.arange(12.0).reshape(4, 3)
    np.testing.assert_allclose(rd.linear_solve(matrix, b), inverse @ b)
    np.testing.assert_allclose(
        rd.linear_solve(matrix, np.ones((2, 2))), inverse.sum(1).reshape(2, 2)
    )
    for mode in ("forward", "adjoint"):
        jacobian = rd.jacobian(lambda b: rd.linear_solve(matrix, b), mode=mode)(np.ones(4))
        np.testing.assert_allclose(jacobian, inverse)


def test_bad_systems_are_named():
    broken = sparse.csr_array(np.eye(2))
    broken.indices[1] = 7
    for arguments, message in [
        ((np.ones((2, 3)), [1, 1]), "square"),
        ((np.eye(2), [1, 1, 1]), "2 rows"),
        ((np.eye(2), [1, np.nan]), "not finite"),
        ((np.diag([1, np.inf]), [1, 1]), "not finite"),
        ((broken, [1, 1]), "malformed"),
        ((np.eye(2), [1, 1], "lu"), "'lu' is unknown"),
        ((np.eye(2), [1, 1], "pcg", 0), "rtol"),
    ]:
        with pytest.raises(rd.DataError, match=message):
            rd.linear_solve(*arguments)
