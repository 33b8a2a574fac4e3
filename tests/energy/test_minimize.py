"""Newton's method and its implicit derivatives."""

import signal

import numpy as np
import pytest
from energy_problems import beam, block, path, pull, spring
from support import differences

import retrodict as rd
from retrodict.energy.assembly import element_loop
from retrodict.energy.newton.potential import Potential
from retrodict.energy.statics import solve_equilibrium
from retrodict.energy.terms import EnergyTerm
from retrodict.linalg import factoriser

MODES = ("forward", "adjoint")
THETA = np.array([1e6, 1000, 0.3])


def sag(*arguments, **options):
    position, total, clamp = beam(*arguments, **options)
    return total.minimize(position, clamp) - position.value, total.stats


@pytest.mark.parametrize(("mode", "solves"), [("forward", (3, 0)), ("adjoint", (0, 1))])
def test_the_beam_matches_its_reference_on_one_factorisation(mode, solves):
    kept = []

    def loss(theta):
        moved, stats = sag(*theta)
        kept.append(stats)
        return 100 * np.sum((moved[63] - [-0.05, 0, -0.2]) ** 2)

    value, gradient = rd.value_and_grad(loss, mode=mode)(THETA)
    assert value == pytest.approx(1.41065730471, rel=1e-10)
    reference = [-6.11985494375e-6, 6.11985494375e-3, -8.42648176328]
    np.testing.assert_allclose(gradient, reference, rtol=1e-9)
    stats, plain = kept[0], sag(*THETA)[1]
    assert (stats.forward_solves, stats.adjoint_solves) == solves
    assert stats.factorisations == plain.factorisations <= 7
    assert (stats.solver, stats.load_steps) == ("cholesky", 1)
    assert stats.iterations <= 7


def hanging(stiffness, force, top):
    """Springs of length 1 in series, held at one end and pulled at the other, and a loose point."""
    position = rd.Field(top + np.arange(5.0)[:, None])
    springs = rd.Energy(spring, position[path(3)], rd.Field(stiffness), 1.0)
    load = rd.Energy(pull, position[rd.Connectivity([3])], np.array([force]))
    return (springs + load).minimize(position, fixed=[0])[:, 0]


def hanging_exactly(stiffness, force, top):
    return top + np.hstack([0, np.cumsum(1 + force / stiffness), 4])


@pytest.mark.parametrize("wrap", [lambda f: f, rd.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("mode", MODES)
def test_springs_in_series_have_their_closed_form_through_held_rows(mode, wrap):
    outside = wrap(rd.jacobian(hanging, (0, 1, 2), mode))
    inside = rd.jacobian(wrap(hanging), (0, 1, 2), mode)
    for arguments in [(np.array([1.0, 2, 4]), 0.5, 7.0), (np.array([3.0, 1, 2]), 2.0, -1.0)]:
        np.testing.assert_allclose(hanging(*arguments), hanging_exactly(*arguments), rtol=1e-13)
        exact = np.column_stack(rd.jacobian(hanging_exactly, (0, 1, 2))(*arguments))
        for ours in (outside, inside):
            np.testing.assert_allclose(np.column_stack(ours(*arguments)), exact, atol=1e-13)


def test_an_old_pullback_still_belongs_to_its_own_solve():
    jitted, stiffness = rd.jit(hanging), np.array([1.0, 2, 4])
    pullbacks = [rd.vjp(lambda f, k=k: jitted(k * stiffness, f, 0.0), 1.0)[1] for k in (1, 2)]
    assert [back(np.eye(5)[3])[0] for back in pullbacks] == pytest.approx([1.75, 0.875])


@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("outer", MODES)
def test_second_derivatives_have_their_closed_form(inner, outer):
    def energy(solve):
        return lambda theta: np.sum(solve(theta[:3], theta[3], theta[4]) ** 3)

    theta = np.array([1.0, 2, 4, 0.5, -1])
    ours = rd.jacobian(rd.grad(energy(hanging), mode=inner), mode=outer)(theta)
    np.testing.assert_allclose(ours, rd.hessian(energy(hanging_exactly))(theta), atol=1e-10)


def test_the_beams_second_derivatives_need_no_further_factorisation():
    kept = []

    def tip(scales):
        moved, stats = sag(*THETA * scales)
        kept.append(stats)
        return moved[63, 2]

    hessian = rd.hessian(tip)(np.ones(3))
    assert kept[0].factorisations == sag(*THETA)[1].factorisations
    np.testing.assert_allclose(hessian, differences(rd.grad(tip), np.ones(3), 1e-4), rtol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_a_row_without_stiffness_has_a_derivative_only_while_it_has_no_load(mode):
    def total(stiffness, force):
        position = rd.Field([[0.0], [1.0], [5.0]])
        springs = rd.Energy(spring, position[path(1)], stiffness, 1.0)
        loads = rd.Energy(pull, position, rd.Field(np.array([[0], [1], [force]])))
        return (springs + loads).minimize(position, fixed=[0]).sum()

    assert rd.grad(total, 0, mode)(2.0, 0.0) == pytest.approx(-1 / 4)
    with pytest.raises(rd.SolveError, match="puts a force on a row"):
        rd.grad(total, 1, mode)(2.0, 0.0)
    with pytest.raises(rd.SolveError, match="puts a force on a row"):
        rd.jacobian(rd.grad(lambda f: total(2.0, f**2), mode=mode), mode="forward")(0.0)


def test_rest_shape_and_moduli_pass_a_taylor_test():
    def loss(young, rest):
        return np.sum(sag(1e6 * young, rest=rest)[0] ** 2)

    young = np.random.default_rng(0).uniform(1, 2, 120)
    assert rd.check_grad(loss, young, beam()[0].value).ok


def cloth(stiffness, n=6):
    """A flat net without tension, which starts with no stiffness across its plane."""
    grid = np.arange(n * n).reshape(n, n)
    pairs = [(grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1]), (grid[1:, 1:], grid[:-1, :-1])]
    edges = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    flat = np.column_stack([*np.divmod(grid.ravel(), n), np.zeros(n * n)])
    lengths = rd.Field(np.linalg.norm(flat[edges[:, 0]] - flat[edges[:, 1]], axis=1))
    position = rd.Field(flat)
    springs = rd.Energy(
        spring, position[rd.Connectivity(edges)], stiffness, lengths, project="clamp"
    )
    total = springs + rd.Energy(pull, position, np.array([0, 0, -1.0]))
    return position, total, grid[[0, 0, -1, -1], [0, -1, 0, -1]]


def test_cloth_hangs_from_its_corners():
    def hang(stiffness):
        position, total, corners = cloth(stiffness)
        return total.minimize(position, corners)

    position, total, corners = cloth(50.0)
    position.value = hang(50.0)
    forces = total.gradient(position)
    assert np.abs(np.delete(forces, corners, axis=0)).max() < 1e-9
    assert forces[corners, 2].sum() == pytest.approx(36)
    assert rd.check_grad(lambda stiffness: hang(stiffness)[:, 2].sum(), 50.0).ok


@pytest.mark.parametrize(("length", "stress"), [(1e-3, 1e-3), (1, 1e-8), (1e4, 1e12)])
def test_convergence_has_no_units(length, stress):
    size = length * np.array([1, 0.2, 0.1])
    moved, _ = sag(1e6 * stress, 1000 * stress / length, size=size)
    np.testing.assert_allclose(moved / length, sag()[0], atol=1e-10)


def test_tiny_loads_and_distant_bodies_converge():
    np.testing.assert_allclose(1e3 * sag(1e15)[0], sag(1e12)[0], rtol=0, atol=1e-9)
    np.testing.assert_allclose(sag(rest=beam()[0].value + 1e4)[0], sag()[0], atol=1e-8)
    assert np.abs(sag(density=0.0)[0]).max() < 1e-14


@pytest.mark.parametrize("factor", [30, 100])
def test_heavy_loads_converge(factor):
    position, total, clamp = beam(density=1000.0 * factor)
    position.value = total.minimize(position, clamp)
    assert np.abs(total.gradient(position)[6:]).max() < 1e-7 * factor
    assert total.stats.iterations <= 20


def test_a_saddle_is_left_for_the_buckled_shape():
    position = rd.Field([[-0.8, 0], [0, 0], [0.8, 0]])
    found = solve_equilibrium(
        rd.Energy(spring, position[path(2)], 1.0, 1.0).terms,
        position,
        fixed=np.array([[1], [0], [1]]) > 0,
    )
    assert found.stable
    np.testing.assert_allclose(np.abs(found.x[1]), [0, 0.6], atol=1e-10)


def test_prescribed_values_are_reached_in_steps_and_differentiated_exactly():
    kept = []

    def grip(angle):
        """The force on the end of a bar that is twisted too far for one step."""
        position, _, elastic = block((6, 1, 1))
        x, y, z = (position.value - [0, 0.05, 0.05]).T
        c, s = np.cos(angle * x / 0.6), np.sin(angle * x / 0.6)
        turned = np.column_stack([1.2 * x, c * y - s * z + 0.05, s * y + c * z + 0.05])
        held = np.isclose(np.abs(x - 0.3), 0.3)[:, None]
        found = solve_equilibrium(elastic.terms, position, fixed=held, prescribed=turned)
        kept.append(found.stats)
        return found.reactions[-4:, 0].sum()

    slopes = [rd.grad(grip, mode=mode)(2.6) for mode in MODES]
    assert kept[0].load_steps > 1
    assert slopes == pytest.approx([(grip(2.6 + 1e-5) - grip(2.6 - 1e-5)) / 2e-5] * 2, rel=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_forces_without_an_energy_have_exact_derivatives(mode):
    def swirl(spin):
        position = rd.Field(np.zeros((1, 2)))
        anchor = rd.Energy(lambda x: x @ x / 2, position)
        forces = EnergyTerm(
            lambda x: np.array([1 - spin * x[1], spin * x[0]]), (position,), conservative=False
        )
        return solve_equilibrium(anchor.terms, position, loads=[forces]).x[0]

    def exactly(spin):
        return np.array([1, spin]) / (1 + spin**2)

    np.testing.assert_allclose(swirl(0.7), exactly(0.7), rtol=1e-12)
    np.testing.assert_allclose(rd.jacobian(swirl, mode=mode)(0.7), rd.jacobian(exactly)(0.7))
    second = rd.jacobian(rd.jacobian(swirl, mode=mode), mode=mode)(0.7)
    np.testing.assert_allclose(second, rd.hessian(exactly)(0.7))


@pytest.mark.parametrize("spring_constant", [3.0, 0.5])
def test_follower_forces_are_judged_by_their_eigenvalues(spring_constant):
    """K = [[1, 10], [0, k − 1]] has an indefinite symmetric part, and is stable if k > 1."""
    position = rd.Field(np.zeros((30, 2)))
    anchor = rd.Energy(lambda x: (x[0] ** 2 + spring_constant * x[1] ** 2) / 2, position)
    forces = EnergyTerm(lambda x: np.array([-10 * x[1], 1 + x[1]]), (position,), conservative=False)
    found = solve_equilibrium(anchor.terms, position, loads=[forces])
    np.testing.assert_allclose(found.x[7], np.array([-10, 1]) / (spring_constant - 1))
    assert found.stable == (spring_constant > 1)


def test_multigrid_agrees_with_cholesky(monkeypatch):
    kept = []

    def tip(young):
        moved, stats = sag(young, cells=(16, 4, 4), size=(1, 0.25, 0.25))
        kept.append(stats)
        return moved[-1, 2]

    direct = rd.value_and_grad(tip)(np.full(1536, 1e6))
    monkeypatch.setattr(factoriser, "_CYCLE_WORK", 0)
    monkeypatch.setattr(factoriser, "_CYCLE_OVERHEAD", 1)
    iterative = rd.value_and_grad(tip)(np.full(1536, 1e6))
    assert [stats.solver for stats in kept] == ["cholesky", "pcg"]
    assert kept[1].cg_iterations < 150
    assert iterative[0] == pytest.approx(direct[0], rel=1e-9)
    np.testing.assert_allclose(iterative[1], direct[1], atol=1e-8 * np.abs(direct[1]).max())


def test_no_step_passes_its_bound(monkeypatch):
    monkeypatch.setattr(Potential, "step_bound", lambda _, x, step: 1 / max(1, np.abs(step).max()))
    position = rd.Field([0.0])
    energy = rd.Energy(lambda x: (x - 10) ** 2, position)
    assert energy.minimize(position) == pytest.approx([10])
    assert energy.stats.iterations in (10, 11, 12)


def test_a_full_step_into_a_worse_valley_is_taken_back():
    position = rd.Field([1.45])  # Newton's step goes to −4.7, on the side of a higher valley.
    energy = rd.Energy(lambda x: x**2 / 38 - np.cos(x), position)
    assert energy.minimize(position) == pytest.approx([0], abs=1e-9)


def test_a_body_that_floats_has_a_minimum_but_no_derivative():
    def gap(length):
        position = rd.Field([[0.0, 0], [2, 1]])
        x = rd.Energy(spring, position[path(1)], 1.0, length).minimize(position)
        return np.linalg.norm(x[1] - x[0]), x[1, 1]

    assert gap(0.5)[0] == pytest.approx(0.5)
    with pytest.raises(rd.SolveError, match="singular"):
        rd.grad(lambda length: gap(length)[1])(0.5)


def test_failures_name_their_cause():
    position, total, _ = beam()
    position.value[63, 2] = -1
    with pytest.raises(
        rd.SolveError, match="neo_hookean is not finite at the start, in 3 elements"
    ):
        total.minimize(position, [0])
    position = rd.Field(np.eye(2))
    load, springs = (
        rd.Energy(pull, position, np.ones(2)),
        rd.Energy(spring, position[path(1)], 1, 1),
    )
    with pytest.raises(rd.SolveError, match="row 0 is under a force, and nothing resists"):
        load.minimize(position)
    with pytest.raises(rd.SolveError, match=r"no equilibrium .* rigid motion"):
        (springs + load).minimize(position)
    position.value = np.zeros((2, 2))
    with pytest.raises(rd.SolveError, match="not finite at row 0"):
        springs.minimize(position)


def test_ctrl_c_stops_a_long_loop_over_elements(monkeypatch):
    def slow(x):
        for _ in range(200):
            x = np.sin(x)
        return x

    position = rd.Field([1.0])
    energy = rd.Energy(slow, position)
    expected = energy.value()
    position.value = np.ones(10_000_000)  # About twenty seconds of work.
    workers, load = [], element_loop._ElementWorker.load

    def interrupted(worker, *arguments):
        """Ctrl-C comes during the first thread's first call of native code."""
        load(worker, *arguments)
        if not workers:
            call = worker.call
            worker.call = lambda: (call(), signal.raise_signal(signal.SIGINT))
        workers.append(worker)

    with monkeypatch.context() as patch:
        patch.setattr(element_loop._ElementWorker, "load", interrupted)
        with pytest.raises(KeyboardInterrupt):
            energy.value()
    assert 0 < workers[0].job.last < 100_000
    assert all(worker.count == 0 for worker in workers)  # Which ends the other threads.
    position.value = [1.0]
    assert energy.value() == expected
