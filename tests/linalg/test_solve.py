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


def test_the_ordering_is_kept_and_finds_a_band(clamped):
    shuffled = np.random.default_rng(0).permutation(clamped.shape[0])
    matrix = clamped[shuffled][:, shuffled]
    assert_solves(matrix, "cholesky")
    analyses = factoriser._ordering.cache_info().misses
    assert_solves(2 * matrix, "cholesky")
    assert factoriser._ordering.cache_info().misses == analyses
    assert (
        factoriser.Factoriser(matrix.indptr, matrix.indices, 1).ordering.depth < len(shuffled) / 3
    )


def test_a_long_band_is_factorised_from_both_ends(monkeypatch):
    position, _, elastic = block((90, 5, 5))
    matrix = elastic.hessian(position)[108:, 108:]
    b, results = np.cos(np.arange(matrix.shape[0])), []
    for threads in ("1", "2"):
        monkeypatch.setenv("RETRODICT_THREADS", threads)
        results.append(rd.linear_solve(matrix, b, "cholesky"))
    assert results[0].tobytes() == results[1].tobytes()
    blocks = matrix.tobsr((3, 3))
    cholesky = factoriser.Factoriser(blocks.indptr, blocks.indices, 3)
    assert len(cholesky.ordering.parts) == 3
    assert np.abs(matrix @ cholesky(blocks)(b) - b).max() < 1e-8
    # Each half is still definite, because the middle holds it. The whole bends more easily.
    assert cholesky((matrix - 0.1 * sparse.eye_array(len(b))).tobsr((3, 3))) is None


def test_cholesky_without_a_narrow_band():
    n = 20_000  # Every unknown is tied to the first, so a band would take 3 GB.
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
