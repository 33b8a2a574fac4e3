"""What Newton's method takes for convergence depends on no unit, origin, or unrelated number."""

import numpy as np
import pytest

import retrodict as rd

BOX = rd.Mesh.box((1, 0.2, 0.1), (10, 2, 1))
X, GRAVITY = BOX.points, (0, 0, -9.81)


def beam(mesh=BOX, young=1e6, density=1e3, **options):
    return rd.Solid(mesh, young, 0.3, density, "neo-hookean", fixed="xmin", **options)


def sag(*arguments, **options):
    return rd.equilibrium(beam(*arguments, **options), gravity=GRAVITY).x


def assert_close(ours, right, atol):
    np.testing.assert_allclose(ours, right, rtol=0, atol=atol)


@pytest.mark.parametrize(("length", "offset"), [(1, 1e6), (1e-3, 1e3), (1, 1e9)])
def test_a_distant_body_loses_only_the_digits_of_its_coordinates(length, offset):
    x = sag(BOX.with_points(length * X + offset), density=1e3 / length)
    assert_close((x - offset) / length, sag(), 1e-14 * offset / length)


def test_a_distant_body_has_the_same_derivative():
    far = BOX.with_points(X + 1e6)
    slopes = [rd.grad(lambda e, m=mesh: sag(m, 1e6 * e)[63, 2])(1.0) for mesh in (far, BOX)]
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-7)


def test_an_unused_vertex_sets_no_tolerance():
    mesh = rd.Mesh(np.vstack([X, [1e12, 5, 5]]), BOX.tets, groups={"xmin": range(6)})
    assert_close(sag(mesh)[:-1], sag(), 1e-11)


@pytest.mark.parametrize("distance", [1e3, 1e6])
def test_a_rigid_displacement_sets_no_tolerance(distance):
    shift = np.array([distance, 0, 0])
    assert_close(sag(displacement=shift) - shift, sag(), 1e-11 + 1e-14 * distance)


def test_forces_set_no_tolerance():
    forces = np.zeros(X.shape)
    forces[60:, 2] = -10
    large, plain = (rd.equilibrium(beam(young=1e6 * e, forces=forces * e)).x for e in (1e13, 1))
    assert_close(large, plain, 1e-11)


def test_moduli_as_many_as_the_unknowns_set_no_tolerance():
    mesh = rd.Mesh.box((1, 0.1, 0.05), (15, 4, 2))
    assert_close(sag(mesh, np.full(mesh.points.size, 2e11), 6e7), sag(mesh, 2e11, 6e7), 1e-10)


def test_a_stiff_valley_is_followed_to_its_end():
    def valley(x, k):
        return k[0] * (1 - x[0]) ** 2 + 100 * k[1] * (x[1] - x[0] ** 2) ** 2

    position = rd.Field([[-1.2, 1]])
    assert_close(rd.Energy(valley, position, rd.Field([[1e13, 1e13]])).minimize(position), 1, 1e-10)


@pytest.mark.parametrize("length", [1e-4, 1e-7])
def test_a_small_body_converges_beside_a_large_one(length):
    large = rd.Solid(
        BOX.with_points(X + np.array([0, 1, 0])), 1e8, 0.3, 1e3, "linear", order=1, fixed="xmin"
    )
    small = beam(BOX.with_points(length * X), density=1e3 / length, order=1)
    state = rd.equilibrium([large, small], gravity=GRAVITY, contact=rd.Contact(length / 1000))
    assert_close(state.x[66:] / length, sag(order=1), 1e-10)


@pytest.mark.parametrize("start", [[1.0], [1.0, 2], [1e-20]])
@pytest.mark.parametrize("gap", [1e-7, 1e-9, 1e-13])
def test_the_gap_at_a_barrier_is_resolved(gap, start):
    def rest(k):
        position = rd.Field(start)
        return rd.Energy(lambda x: x - k * np.log(x), position).minimize(position)

    assert_close(rest(gap) / gap, 1, 1e-8)
    assert_close(rd.jacobian(rest)(gap), 1, 1e-4)


@pytest.mark.parametrize("stiffness", [1e4, 1.0])
def test_a_contact_barrier_carries_the_whole_weight(stiffness):
    def resting(x):
        barrier = -stiffness * (x[1] - 1e-3) ** 2 * np.log(x[1] / 1e-3)
        return 10 * x[1] + x[0] ** 2 + np.where(x[1] < 1e-3, barrier, 0)

    position = rd.Field([[0, 1.0], [1, 0.5]])
    energy = rd.Energy(resting, position)
    position.value = energy.minimize(position)
    assert_close(energy.gradient(position), 0, 1e-7)


def test_a_minimum_without_curvature_is_reached():
    position = rd.Field([1.0])
    assert_close(rd.Energy(lambda x: x**4, position).minimize(position), 0, 1e-9)


@pytest.mark.parametrize("force", [1e-6, 1e-10, 1e-13])
def test_rounding_that_the_unknown_does_not_show_ends_the_solve(force):
    moved = rd.Field([0.0])
    energy = rd.Energy(lambda u: np.exp(u) - u - force * u, moved)
    assert_close(energy.minimize(moved), np.log1p(force), 1e-15)


def test_a_body_that_is_held_inside_out_raises():
    solid = rd.Solid(
        BOX, 1e6, 0.3, 1e3, "neo-hookean", fixed=range(66), displacement=X * [0, 0, -2]
    )
    with pytest.raises(rd.SolveError, match="prescribed values make the energy infinite"):
        rd.equilibrium(solid)


@pytest.mark.parametrize(
    ("matrix", "x"),
    [
        ([[1e15, 0, 1], [0, 1e15, 1], [1, 1, 0]], [1e-15, 2e-15, 3]),
        ([[1, 1e-16], [1, -1e-16]], [1, 2e16]),
    ],
)
def test_unknowns_in_different_units_do_not_make_a_matrix_singular(matrix, x):
    b = np.array(matrix) @ x
    np.testing.assert_allclose(rd.linear_solve(matrix, b), x, rtol=1e-12)
    inverse = rd.jacobian(lambda b: rd.linear_solve(matrix, b), mode="adjoint")(b)
    np.testing.assert_allclose(inverse @ b, x, rtol=1e-12)
