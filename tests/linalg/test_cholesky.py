"""The sparse Cholesky factorisation, its analysis, and the choice between it and multigrid."""

import signal
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from energy_problems import beam
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import close

import retrodict as rd
from retrodict.linalg import cholesky, factoriser, ordering, schedule
from retrodict.linalg.cholesky import Cholesky, CholeskyAnalysis
from retrodict.linalg.factoriser import Factoriser
from retrodict.linalg.multigrid import rigid_body_modes
from retrodict.linalg.symbolic import AssemblyTree, Relaxation


def bricks(cells, order=1, block=3, shift=0.01):
    """A definite matrix with the pattern of a grid of Lagrange elements."""

    def line(count):
        rows = (order * np.arange(count)[:, None] + np.arange(order + 1)).ravel()
        incidence = sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)) // (order + 1)))
        )
        return incidence @ incidence.T

    links = sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, "csr"), map(line, cells)))
    scalar = (sparse.diags_array(links.sum(axis=1) + shift) - links).tocsr()
    blocks = scalar.data[:, None, None] * (np.eye(block) + 0.2)
    return sparse.bsr_array((blocks, scalar.indices, scalar.indptr))


def analysed(matrix):
    pattern = (x.astype(np.int32).tobytes() for x in (matrix.indptr, matrix.indices))
    return CholeskyAnalysis(*pattern, matrix.blocksize[0])


def solved(matrix, factor=None):
    """The solution for a known answer, which it is checked against."""
    factor, expected = factor or Cholesky(analysed(matrix)), np.cos(np.arange(matrix.shape[0]))
    assert factor.factorise(matrix)
    close(x := factor.solve(matrix @ expected), expected, 0, 1e-10)
    return x


def random_links(seed, n, degree):
    return np.triu(np.random.default_rng(seed).random((n, n)) < degree / n, 1)


SEEDS, DEGREES = st.integers(0, 2**32), st.sampled_from([0, 0.5, 2, 6, 1000])


@given(SEEDS, st.integers(1, 200), DEGREES)
@pytest.mark.parametrize("name", ["minimum_degree", "cuthill_mckee", "nested_dissection"])
def test_the_fronts_are_the_fill_of_dense_elimination(name, seed, n, degree):
    graph = ordering.undirected(sparse.csr_array(random_links(seed, n, degree)))
    tree = AssemblyTree(graph, ordering.hubs_last(getattr(ordering, name), graph), Relaxation(0, 0))
    assert sorted(tree.order) == list(range(n))
    filled = graph.toarray()[tree.order][:, tree.order] | np.eye(n, dtype=bool)
    for j, front in enumerate(tree.homes):
        below = j + np.flatnonzero(filled[j:, j])
        filled[np.ix_(below, below)] = True
        rows = tree.rows[tree.first_rows[front] : tree.first_rows[front + 1]]
        assert rows[rows >= j].tolist() == below.tolist()


@given(SEEDS, st.integers(1, 150), DEGREES, st.integers(1, 5), st.booleans())
def test_random_matrices_against_lapack(seed, n, degree, block, finely):
    random, links = (
        np.random.default_rng(seed),
        random_links(seed, n, degree) | np.eye(n, dtype=bool),
    )
    dense = np.kron(links, np.ones((block, block))) * random.normal(size=(n * block,) * 2)
    dense += dense.T
    dense -= np.linalg.eigvalsh(dense)[0] * np.eye(len(dense))
    barely = [
        sparse.bsr_array(dense + s * np.eye(len(dense)), blocksize=(block,) * 2)
        for s in (0.01, -1e-6)
    ]
    with pytest.MonkeyPatch.context() as patch:
        if finely:  # Many tasks, and fronts that go tile by tile.
            patch.setattr(schedule, "_HEAVY", 0)
            patch.setattr(schedule, "_LARGE", 100_000)
        factor = Cholesky(analysed(barely[0]))
        assert not factor.factorise(barely[1])
        solved(barely[0], factor)


@pytest.mark.parametrize(
    ("cells", "order", "block", "stored", "work"),
    [
        ((20, 2, 2), 2, 3, 356_000, 7.1e7),
        ((60, 8, 8), 1, 3, 4_390_000, 1.83e9),
        ((8, 8, 8), 2, 3, 6_090_000, 5.1e9),
        ((60, 60), 2, 2, 2_280_000, 5.7e8),
    ],
)
def test_the_work_for_beams_cubes_and_plates(cells, order, block, stored, work):
    analysis = analysed(bricks(cells, order, block))
    assert (analysis.stored, analysis.work) == pytest.approx((stored, work), rel=0.05)


def test_the_halves_of_a_beam_are_factorised_side_by_side():
    halves, middle = analysed(bricks((150, 4, 4))).schedule.waves
    (first, second), (last,) = ([end - start for start, end in w.tasks] for w in (halves, middle))
    assert first == pytest.approx(second, rel=0.1)
    assert last <= 3


@pytest.fixture(scope="module")
def cube():
    return bricks((8, 8, 8), 2)


def test_results_do_not_depend_on_the_threads(cube, monkeypatch):
    waves = analysed(cube).schedule.waves
    assert any(wave.tiled for wave in waves)
    assert any(len(wave.tasks) > 2 for wave in waves)
    results = set()
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("RETRODICT_THREADS", threads)
        results.add(solved(cube).tobytes())
    assert len(results) == 1


def test_a_matrix_that_is_singular_or_not_finite_is_not_definite(cube):
    factor, spoilt = Cholesky(analysed(cube)), cube.copy()
    spoilt.data[:] = np.where(spoilt.indices[:, None, None] == 1700, np.nan, spoilt.data)
    assert not factor.factorise(spoilt)
    floating = bricks((4, 3, 3), shift=0)
    assert not Cholesky(analysed(floating)).factorise(floating)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_factor_in_single_precision_still_solves_in_double(scale, monkeypatch):
    matrix = scale * bricks((5, 5, 5), 2)
    whole = analysed(matrix)
    monkeypatch.setattr(cholesky, "_MAX_DOUBLES", 0)
    factor, sweeps = Cholesky(analysed(matrix)), []
    assert whole.bytes - factor.analysis.bytes == 4 * whole.stored
    substitute = factor._substitute
    factor._substitute = lambda b: sweeps.append(b) or substitute(b)
    solved(matrix, factor)
    assert len(sweeps) <= 3


def test_the_memory_that_is_counted_is_the_peak(cube):
    analysis, b = analysed(cube), np.ones(cube.shape[0])
    solved(bricks((2, 2, 2)))  # To load the native loops.
    tracemalloc.start()
    try:
        factor = Cholesky(analysis)
        for _ in range(2):
            factor.factorise(cube)
            factor.solve(b)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.97 * analysis.bytes < peak <= analysis.bytes


def test_a_factor_that_cannot_fit_is_refused_or_left_to_multigrid(cube, monkeypatch):
    assert Factoriser(cube.indptr, cube.indices, 3).exact
    monkeypatch.setenv("RETRODICT_MEMORY", "0.07")
    with pytest.raises(rd.DataError, match=r"14,739 unknowns would need \d+\.\d MB"):
        rd.linear_solve(cube, np.ones(cube.shape[0]), "cholesky")
    assert not Factoriser(cube.indptr, cube.indices, 3).exact


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_a_factorisation_and_spoils_no_later_one(cube, threads, monkeypatch):
    monkeypatch.setenv("RETRODICT_THREADS", threads)
    invert, visits = Factoriser(cube.indptr, cube.indices, 3, "cholesky"), []

    def interrupt():
        visits.append(None)
        if len(visits) == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(cholesky, "checkpoint", interrupt)
        with pytest.raises(KeyboardInterrupt):
            invert(3 * cube)
    b = np.cos(np.arange(cube.shape[0]))
    close(cube @ invert(cube)(b), b, 0, 1e-10)


def elastic_cube(poisson):
    """The stiffness of a cube that is held at one face, and its rigid modes."""
    position, total, held = beam(poisson=poisson, cells=(9, 9, 9), size=(1, 1, 1))
    free = np.setdiff1d(np.arange(1000), held)
    unknowns = (3 * free[:, None] + np.arange(3)).ravel()
    matrix = total.hessian(position)[unknowns][:, unknowns].tobsr((3, 3))
    return matrix, lambda: rigid_body_modes(rd.Mesh.box((1, 1, 1), (9, 9, 9)).points[free])


@pytest.fixture
def cycles(monkeypatch):
    """The V-cycles that are made. Each counts as so cheap that 150 are as dear as Cholesky's."""
    made, v_cycle, (matrix, _) = [], factoriser.v_cycle, elastic_cube(0.3)

    def recording(*arguments):
        cycle = v_cycle(*arguments)
        return lambda r: made.append(None) or cycle(r)

    monkeypatch.setattr(factoriser, "v_cycle", recording)
    monkeypatch.setattr(factoriser, "DISSECTION_WORK", 0)
    monkeypatch.setattr(factoriser, "_CYCLE_WORK", 0)
    monkeypatch.setattr(factoriser, "_CYCLE_OVERHEAD", analysed(matrix).work / 150)
    return made


@pytest.mark.parametrize(("poisson", "name"), [(0.3, "pcg"), (0.499, "cholesky")])
def test_a_short_trial_shows_that_multigrid_is_slow_for_rubber(cycles, poisson, name):
    matrix, modes = elastic_cube(poisson)
    invert = Factoriser(matrix.indptr, matrix.indices, 3)
    assert not invert.exact
    for _ in range(3):
        invert(matrix, modes)
        assert invert.name == name
    assert 0 < len(cycles) <= 14


def test_multigrid_that_slows_down_after_its_trial_gives_way(cycles):
    matrix, modes = elastic_cube(0.3)
    invert = Factoriser(matrix.indptr, matrix.indices, 3)
    for iterations, name in [(100, "pcg"), (200, "pcg"), (0, "cholesky")]:
        inverse = invert(matrix, modes)
        assert invert.name == name
        for _ in range(iterations):
            inverse(np.ones(matrix.shape[0]))


def test_a_large_scalar_grid_is_not_dissected_for_one_solve(monkeypatch):
    monkeypatch.setattr("retrodict.linalg.symbolic.nested_dissection", None)
    matrix = bricks((30, 30, 30), block=1)
    assert not Factoriser(matrix.indptr, matrix.indices, 1, digits=10).exact


@pytest.mark.parametrize("cells", [(2, 2), (7, 6, 5)])
def test_a_saddle_point_matrix_is_solved_if_its_inertia_is_the_expected_one(cells):
    matrix = bricks(cells, order=2, shift=1)
    matrix.data[:, 2, 2] *= -1
    negative = matrix.shape[0] // 3
    solved(matrix, Cholesky(analysed(matrix), negative))
    assert not Cholesky(analysed(matrix), negative - 1).factorise(matrix)
