"""Values, gradients and sparse matrices of sums over elements."""

import numpy as np
import pytest
from energy_problems import block, path, pull, spring
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import runs_of

import retrodict as rd
from retrodict.energy.assembly import element_functions


def test_a_spring_has_its_closed_form():
    x = np.array([[0.0, 0.0], [3.0, 4.0]])
    position, stiffness = rd.Field(x), rd.Field([2.0])
    energy = rd.Energy(spring, position[path(1)], stiffness, 4.0)
    n = np.array([0.6, 0.8])
    tangent = 2 * (np.outer(n, n) + (1 - 4 / 5) * (np.eye(2) - np.outer(n, n)))
    assert energy.value() == pytest.approx(1.0)
    np.testing.assert_allclose(energy.gradient(position), [-2 * n, 2 * n])
    np.testing.assert_allclose(energy.gradient(stiffness), [0.5])
    hessian = energy.hessian(position).toarray()
    np.testing.assert_allclose(hessian, np.kron([[1, -1], [-1, 1]], tangent))
    np.testing.assert_allclose(energy.mixed(position, stiffness).toarray().T, [[*-n, *n]])


def coupling(x, own, scale):
    return own * np.sum(np.sin(x[0] * x[-1])) + scale * np.sum(x) ** 3


@given(
    arity=st.sampled_from([1, 3]),
    row=st.sampled_from([(), (3,), (2, 2)]),
    count=st.integers(1, 20),
    seed=st.integers(0, 100),
)
def test_any_arity_and_dimension_agree_with_dense_derivatives(arity, row, count, seed):
    random = np.random.default_rng(seed)
    x, own = random.normal(size=(5, *row)), random.normal(size=count)
    indices = random.integers(5, size=(count, arity))  # An element may name a row twice.
    position, weights = rd.Field(x), rd.Field(own)
    energy = rd.Energy(coupling, position[rd.Connectivity(indices)], weights, 0.3)

    def total(x, own):
        return sum(coupling(x[element], own[i], 0.3) for i, element in enumerate(indices))

    def close(ours, dense):
        np.testing.assert_allclose(ours, np.reshape(dense, np.shape(ours)), rtol=1e-9, atol=1e-11)

    hessian, v = rd.hessian(total)(x, own).reshape(x.size, -1), random.normal(size=x.shape)
    close(energy.value(), total(x, own))
    close(energy.gradient(position), rd.grad(total)(x, own))
    close(energy.hessian(position).toarray(), hessian)
    close(energy.mixed(position, weights).toarray(), rd.jacobian(rd.grad(total), 1)(x, own))
    close(energy.product(position, v), hessian @ v.ravel())


def test_tetrahedra_agree_with_differences_and_products():
    position, young, elastic = block(noise=0.005)
    x, v = position.value, np.random.default_rng(1).normal(size=position.value.shape)
    hessian, mixed = elastic.hessian(position), elastic.mixed(position, young)
    assert mixed.shape == (x.size, len(young.value))
    np.testing.assert_allclose(mixed @ young.value, elastic.gradient(position).ravel(), atol=1e-8)
    np.testing.assert_allclose(
        elastic.product(position, young.value, young), elastic.gradient(position), atol=1e-8
    )
    np.testing.assert_allclose(
        elastic.mixed(young, position).toarray(), mixed.T.toarray(), atol=1e-14
    )
    sides = []
    for step in (1e-7, -1e-7):
        position.value = x + step * v
        sides.append(elastic.gradient(position).ravel())
    np.testing.assert_allclose(hessian @ v.ravel(), (sides[0] - sides[1]) / 2e-7, rtol=1e-5)


def quadratic(x, matrix):
    return x.ravel() @ matrix @ x.ravel() / 2


@pytest.mark.parametrize(("project", "rule"), [("abs", np.abs), ("clamp", lambda w: w.clip(0))])
def test_projection_changes_each_elements_eigenvalues(project, rule):
    random = np.random.default_rng(0)
    spectra = random.normal(size=(21, 6)) * 10.0 ** random.integers(-30, 30, size=(21, 1))
    spectra[:4] = [[1, -1, 1, -1, 0, 0], [0] * 6, [-1] * 6, [1, 2, 3, 4, 5, 6]]
    Q = np.linalg.qr(random.normal(size=(21, 6, 6)))[0]
    position = rd.Field(np.zeros((42, 3)))
    pairs = position[rd.Connectivity(np.arange(42).reshape(21, 2))]
    matrices = rd.Field(Q * spectra[:, None] @ Q.mT)
    energy = rd.Energy(quadratic, pairs, matrices, project=project)
    blocks = [
        np.einsum("aiaj->aij", energy.hessian(position, projected).toarray().reshape(21, 6, 21, 6))
        for projected in (True, False)
    ]
    error = np.abs(blocks[0] - Q * rule(spectra)[:, None] @ Q.mT).max(axis=(1, 2))
    assert (error <= 1e-12 * np.abs(spectra).max(axis=1)).all()
    np.testing.assert_array_equal(blocks[0][3], blocks[1][3])


def test_terms_add_and_each_is_projected_as_it_asked():
    position = rd.Field(np.ones(3))
    flipped = rd.Energy(lambda x: -(x**2), position, project="abs")
    left = rd.Energy(lambda x: -5 * x**2, position)
    total = sum([flipped, left])
    assert total.value() == -18
    np.testing.assert_allclose(total.hessian(position).diagonal(), -12)
    np.testing.assert_allclose(total.hessian(position, projected=True).diagonal(), -8)


def test_a_field_may_be_read_twice_or_shared():
    position, centre = rd.Field([1.0, 2.0, 4.0]), rd.Field(0.5, shared=True)
    following = position[rd.Connectivity([1, 2, 0])]
    energy = rd.Energy(lambda x, y, c: (x - c) ** 2 + x * y, position, following, centre)
    np.testing.assert_allclose(energy.hessian(position).toarray(), 1 + np.eye(3))
    np.testing.assert_allclose(energy.mixed(position, centre).toarray(), [[-2]] * 3)
    assert energy.gradient(centre) == pytest.approx(-11)
    assert energy.minimize(centre) == pytest.approx(7 / 3)


def test_new_values_and_indices_are_read_and_nothing_is_compiled():
    x = np.array([[0.0, 0], [1, 0], [1, 2]])
    position, edges = rd.Field(x), path(2)
    energy = rd.Energy(spring, position[edges], 2.0, 0.5)
    x[:] = 0  # The field has a copy.
    assert energy.value() == pytest.approx(0.25 + 2.25)
    energy.hessian(position).data[:] = np.nan
    compiled = element_functions.compiled.cache_info().misses
    edges.indices, position.value = [[2, 1]], 2 * position.value
    assert energy.value() == pytest.approx(3.5**2)
    assert energy.hessian(position).count_nonzero() == 8
    edges.indices = []
    assert (energy.value(), energy.hessian(position).count_nonzero()) == (0, 0)
    assert energy.gradient(position).shape == (3, 2)
    assert element_functions.compiled.cache_info().misses == compiled


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    position, _, elastic = block((12, 8, 8), noise=0.005)
    results = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("RETRODICT_THREADS", threads)
        matrices = [elastic.hessian(position, projected).data for projected in (False, True)]
        results.append(np.hstack([elastic.value(), elastic.gradient(position).ravel(), *matrices]))
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


def test_branches_tables_and_library_functions_work_across_lanes():
    knots, heights = np.array([0.0, 1, 2, 4]), np.array([1.0, 3, 2, 5])

    def rough(x):
        if x < 0:
            return np.cos(x) + special.erfcx(-x)
        return np.interp(x, knots, heights) * x**1.7

    x = np.linspace(-2, 5, 19)
    position = rd.Field(x)
    energy = rd.Energy(rough, position)
    assert energy.value() == pytest.approx(sum(map(rough, x)), rel=1e-14)
    np.testing.assert_allclose(
        energy.gradient(position), [rd.grad(rough)(v) for v in x], rtol=1e-13
    )


def test_an_opaque_function_is_called_for_each_element():
    cube = rd.opaque(lambda x: float(x) ** 3, jacobian=lambda x: 3 * x**2)
    position = rd.Field([1.0, -2.0])
    energy = rd.Energy(cube, position, project="abs")
    np.testing.assert_allclose(energy.gradient(position), [3, 12])
    np.testing.assert_allclose(energy.hessian(position, True).diagonal(), [6, 12], rtol=1e-7)


def chain_energy(x, stiffness, length):
    position = rd.Field(x)
    springs = rd.Energy(spring, position[path(3)], rd.Field(stiffness), length)
    return position, springs + rd.Energy(pull, position, np.array([0.0, -1.0]))


CHAIN = np.array([[0, 0], [1, 0.2], [2, -0.3], [3.5, 0]]), np.array([1.0, 2.0, 3.0]), 0.8


def test_value_and_gradient_are_differentiable_to_any_order():
    def value(*arguments):
        return chain_energy(*arguments)[1].value()

    def gradient(*arguments):
        position, energy = chain_energy(*arguments)
        return energy.gradient(position)

    assert rd.check_grad(value, *CHAIN).ok
    assert rd.check_grad(lambda *arguments: np.sum(gradient(*arguments) ** 2), *CHAIN).ok
    position, energy = chain_energy(*CHAIN)
    exact = energy.hessian(position).toarray()
    for second in (rd.hessian(value), rd.jacobian(gradient, mode="adjoint")):
        np.testing.assert_allclose(second(*CHAIN).reshape(8, 8), exact, atol=1e-14)


def test_matrices_refuse_to_be_differentiated_but_follow_jit():
    def corner(stiffness):
        position, energy = chain_energy(CHAIN[0], stiffness, 0.8)
        return energy.hessian(position)[0, 0]

    jitted = rd.jit(corner)
    assert jitted(CHAIN[1]) == corner(CHAIN[1])
    assert jitted(2 * CHAIN[1]) == 2 * corner(CHAIN[1])
    for function in (corner, jitted):
        with pytest.raises(rd.TraceError, match=r"Energy\.hessian cannot be differentiated"):
            rd.grad(function)(CHAIN[1])


def test_jit_reads_the_values_and_indices_of_each_moment():
    position, scale, chosen = rd.Field([1.0, 2.0]), rd.Field(1.0, shared=True), rd.Connectivity([0])
    energy = rd.Energy(lambda x, s: s * x**2, position[chosen], scale)

    @rd.jit
    def twice(s):
        scale.value = s
        first = energy.value()
        scale.value = 10.0
        return first + energy.value()

    assert (twice(2.0), twice(3.0), scale.value) == (12, 13, 10)
    position.value[0] = 3.0
    assert twice(3.0) == 13 * 9
    chosen.indices = [1, 1]
    assert twice(3.0) == 13 * 8

    inner = rd.jit(lambda s: s * energy.value())

    def outer(s, value):
        scale.value = value
        return inner(s)

    assert [rd.grad(outer)(1.0, value) for value in (1.0, 2.0)] == [8, 16]
    assert rd.grad(outer, 1)(2.0, 1.0) == 16


@pytest.mark.parametrize("wrap", [lambda f: f, rd.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("use", ["assigned", "compared", "restored", "closure", "rows", "count"])
def test_jit_follows_what_is_read_outside_an_energys_arguments(use, wrap):
    position, other, chosen = rd.Field([1.0, 2.0]), rd.Field([3.0, 5.0]), rd.Connectivity([0])
    energy = rd.Energy(lambda x: (x - 1) ** 2, position)
    closed = rd.Energy(lambda x: other.value[0] * x**2, position)

    def f(s):
        if use == "assigned":
            position.value = other.value + s
            return energy.value()
        if use == "compared":
            return np.sum((s * energy.minimize(position) - other.value) ** 2)
        if use == "restored":
            before = other.value
            other.value = s * before
            value = rd.Energy(np.square, other).value()
            other.value = before
            return value
        if use == "closure":
            return s * closed.value()
        return s * (len(chosen) if use == "count" else np.sum(np.array([2, 7])[chosen.indices]))

    jitted = rd.jit(wrap(f))
    jitted(0.5)
    with runs_of(f) as runs:
        first = jitted(2.0)
    assert len(runs) == (use in ("assigned", "restored"))  # Those write.
    other.value, chosen.indices = [4.0, 9.0], [1, 1]
    second = jitted(2.0)
    assert first != second == pytest.approx(wrap(f)(2.0))
    other.value[0], chosen.indices = 6.0, [0, 1, 1]
    assert second != jitted(2.0) == pytest.approx(wrap(f)(2.0))


def test_jit_advances_a_field_from_its_own_value():
    position = rd.Field([1.0])
    energy = rd.Energy(np.square, position)

    @rd.jit
    def advance(step):
        position.value = position.value + step
        return energy.value()

    assert [advance(1.0) for _ in range(3)] == [4, 9, 16]


@pytest.mark.parametrize(
    ("fixed", "expected"),
    [
        ({0, 3}, [1, 0, 0, 1]),
        ([1, 0, 0, 1], [1, 0, 0, 1]),
        ([0, 1], [1, 1, 0, 0]),
        ([0, 1], [1, 1]),
    ],
)
def test_held_rows_are_a_set_or_a_mask_of_zeros_and_ones(fixed, expected):
    position = rd.Field(np.ones(len(expected)))
    found = rd.Energy(np.square, position).minimize(position, fixed)
    np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_a_row_without_stiffness_has_no_derivative_by_a_force_on_it(mode):
    def settled(force, row):
        position = rd.Field([0.0, 0.0])
        held = rd.Energy(np.square, position[rd.Connectivity([0])])
        load = rd.Energy(lambda x: -force * x, position[rd.Connectivity([row])])
        return (held + load).minimize(position)

    np.testing.assert_allclose(rd.jacobian(lambda f: settled(f, 0), mode=mode)(0.0), [0.5, 0])
    with pytest.raises(rd.SolveError, match="no element with stiffness"):
        rd.jacobian(lambda f: settled(f, 1), mode=mode)(0.0)


POINTS = rd.Field(np.eye(3))
SPRINGS = rd.Energy(spring, POINTS[path(2)], 1.0, 1.0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rd.Connectivity([[0, 1], [2, -1]]), rd.MeshError, "element 1 .* index -1"),
        (lambda: rd.Connectivity([[0, 2**32]]), rd.MeshError, "index 4294967296"),
        (lambda: rd.Connectivity([[0.0, 1.0]]), rd.MeshError, "integers"),
        (lambda: rd.Connectivity([[0, 1], [2]]), rd.MeshError, "differ in length"),
        (rd.Energy(spring, POINTS[path(3)], 1, 1).value, rd.MeshError, "element 2 .* index 3"),
        (rd.Energy(spring, POINTS[path(2)], POINTS, 1).value, rd.DataError, "argument 2 has 3"),
        (rd.Energy(lambda x: x, POINTS).value, rd.TraceError, r"shape \(3,\)"),
        (rd.Energy(lambda x: None, POINTS).value, rd.TraceError, "returns None"),
        (lambda: rd.Energy(spring, POINTS, project="eigh"), rd.DataError, "eigh"),
        (lambda: rd.Energy(spring, np.eye(3)), rd.DataError, "needs fields"),
        (lambda: rd.Field(1.0), rd.DataError, "shared=True"),
        (lambda: rd.Field(["a"]), rd.DataError, "real numbers"),
        (lambda: rd.Field([1j]), rd.DataError, "real numbers"),
        (lambda: POINTS[[0, 1]], rd.DataError, "Connectivity"),
        (lambda: SPRINGS.gradient(rd.Field(np.eye(3))), rd.DataError, "does not depend"),
        (lambda: SPRINGS.hessian(np.eye(3)), rd.DataError, "does not depend"),
        (lambda: SPRINGS.product(POINTS, np.ones(3)), rd.DataError, "3 entries"),
        (lambda: SPRINGS.minimize(POINTS, [3]), rd.DataError, "index 3"),
        (lambda: SPRINGS.minimize(POINTS, [True, False]), rd.DataError, "mask of shape"),
        (lambda: path(2).indices.__setitem__(0, 9), ValueError, "read-only"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_equal_eigenvalues_have_a_gradient_but_no_hessian():
    x = rd.Field(np.zeros(1))
    energy = rd.Energy(lambda x: np.sum(np.linalg.eigvalsh(np.array([[1, x], [x, 1]])) ** 2), x)
    assert energy.gradient(x) == 0
    assert np.isnan(energy.hessian(x).toarray()).all()
    x.value = np.array([0.3])
    np.testing.assert_allclose(energy.hessian(x).toarray(), 4)
