"""Large models, solved and differentiated, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.integrate
from large_models import PARAMETERS, START, STYLES, N, brusselator, layered, mean_field, rolled
from support import both_modes, close, final

import retrodict as rd
from retrodict.integrate.driver.solver import Solver
from retrodict.integrate.model import switches
from retrodict.integrate.model.continuity import continuous
from retrodict.integrate.model.sparse_jacobian import SparseJacobian
from retrodict.integrate.sensitivity import adjoint, nodes

DIRECTION = np.cos(np.arange(len(PARAMETERS)))
WEIGHTS = 1 + np.sin(np.arange(len(START)))


def by_scipy(rate, end=0.5):
    """A weighted sum of the last state, and its derivative along DIRECTION by a complex step."""
    p = PARAMETERS + 1e-30j * DIRECTION
    y = scipy.integrate.solve_ivp(
        rate, (0, end), START + 0j, "DOP853", args=(p,), rtol=1e-11, atol=1e-11
    ).y[:, -1]
    return WEIGHTS @ y.real, WEIGHTS @ y.imag * 1e30


def along(rate, mode, **options):
    def loss(p):
        return WEIGHTS @ final(rate, 0.5, START, args=(p,), **options)

    if mode == "forward":
        return rd.jvp(loss, (PARAMETERS,), (DIRECTION,))
    value, gradient = rd.value_and_grad(loss)(PARAMETERS)
    return value, gradient @ DIRECTION


@pytest.mark.parametrize("style", [STYLES[i] for i in (1, 2, 4, 6, 9)])
def test_explicit_gradients(style):
    def rate(t, y, p):  # `looped` fills an array of floats, and is `rolled` written another way.
        return (rolled if style is STYLES[1] else style)(t, y, p)

    close(along(style, "adjoint"), by_scipy(rate), 2e-7)


@both_modes
@pytest.mark.parametrize("style", [rolled, mean_field, layered])
def test_stiff_gradients(style, mode):
    close(along(style, mode, method="Rodas5P"), by_scipy(style), 2e-7)


@pytest.mark.parametrize("method", ["Euler", "RK4", "Tsit5", "DOP853"])
def test_recorded_stages_give_the_derivative_of_the_steps(method):
    def loss(p):
        sol = rd.solve_ivp(layered, (0, 1), START, method, [0.3, 0.35, 1], args=(p,), dt=0.125)
        return np.sum(WEIGHTS @ sol.y)

    close(
        rd.grad(loss)(PARAMETERS) @ DIRECTION, rd.jvp(loss, (PARAMETERS,), (DIRECTION,))[1], 1e-11
    )


@both_modes
def test_sliding_with_a_sparse_matrix(mode):
    """Friction stops the first state at t = 1/k. The others follow it, one behind another."""

    def loss(k):
        def rate(t, y):
            return np.concatenate([[-k * np.sign(y[0])], 1e5 * (y[:-2] - y[1:-1]), [y[-2]]])

        return final(rate, 2, np.append(np.ones(79), 0), method="Rodas5P", rtol=1e-6)[-1]

    close(rd.value_and_grad(loss, mode=mode)(1.0), (0.5 + 78e-5, -0.5), 1e-5)


def test_auto_goes_stiff_when_that_is_cheaper():
    p = np.full((50, 50), 3.0)
    y0 = np.random.default_rng(0).uniform(1, 2, 2 * p.size)
    mild, stiff = (
        rd.solve_ivp(brusselator, (0, 5), y0, t_eval=[5], args=(p, d), rtol=1e-5, atol=1e-5)
        for d in (2.0, 2e4)
    )
    assert (mild.nlu, 20 < stiff.nlu < 60, stiff.nsteps < 120) == (0, True, True)
    mixed = rd.solve_ivp(
        brusselator, (0, 5), y0.reshape(2, -1).mean(axis=1), args=(np.full((1, 1), 3.0),)
    )
    close(stiff.y[:: p.size, 0], mixed.y[:, -1], 1e-3)


def test_a_replay_solves_once_and_checkpoints_change_nothing(monkeypatch):
    def loss(p):
        y = rd.solve_ivp(rolled, (0, 9), START, t_eval=[1, 9], args=(p,), rtol=1e-10).y
        return np.sum(y**2)

    expected, starts, start = rd.value_and_grad(loss)(PARAMETERS), [], Solver.start
    (jitted := rd.jit(rd.value_and_grad(loss)))(1.1 * PARAMETERS)
    monkeypatch.setattr(Solver, "start", lambda *a: starts.append(1) or start(*a))
    monkeypatch.setattr(nodes.OdeSolve, "native", None)
    close(np.append(*jitted(PARAMETERS)), np.append(*expected), 1e-13)
    assert len(starts) == 1
    for name in ("TAPE_BYTES", "_MOST_BYTES"):
        monkeypatch.setattr(adjoint, name, 1)
    close(rd.grad(loss)(PARAMETERS), expected[1], 1e-13)
    assert len(starts) > 3


def test_the_probe_resolves_a_derivative_where_the_state_rests():
    rates = np.linspace(1, 30, 2000)
    gradient = rd.grad(lambda p: final(lambda t, y: p * np.cos(rates * t) - y, 2, 0 * rates).sum())
    exact = (np.cos(2 * rates) + rates * np.sin(2 * rates) - np.exp(-2)) / (1 + rates**2)
    close(gradient(0 * rates), exact, 0, 1e-8)


def test_second_derivatives():
    def loss(k):
        return final(lambda t, y: -k[0] * k[1] * y, 1, np.ones(6 * N * N * 4)).mean()

    close(rd.hessian(loss)(np.ones(2)), np.exp(-1) * np.eye(2), 1e-7, 1e-8)


def upwind(t, u, p):
    speed = p * (u + np.roll(u, -1)) / 2
    return -np.diff((speed * np.where(speed >= 0, u, np.roll(u, -1)))[np.r_[-1, : len(u)]])


def minmod(t, u, p):
    a, b = u - np.roll(u, 1), np.roll(u, -1) - u
    flux = p * (u + (np.sign(a) + np.sign(b)) * np.minimum(abs(a), abs(b)) / 4)
    return np.roll(flux, 1) - flux


def minmod_by_cases(t, u, p):
    a, b = u - np.roll(u, 1), np.roll(u, -1) - u
    flux = p * (u + np.where((a * b > 0) & (abs(a) < abs(b)), a, np.where(a * b > 0, b, 0)) / 2)
    return np.roll(flux, 1) - flux


def van_albada(t, u, p):
    a, b = u - np.roll(u, 1), np.roll(u, -1) - u
    flux = p * (u + np.where(a * b > 0, a * b * (a + b) / (a**2 + b**2 + 1e-12), 0) / 2)
    return np.roll(flux, 1) - flux


def tabulated(t, u, p):
    return np.roll(u, 1) - p * np.interp(u, [-0.5, 0, 0.7], [-1, 0, 0.2])


def guards_of(rate, monkeypatch):
    """How many guards the solver watches, and a gradient with its differences at a fixed step."""
    counts, start = [], Solver.start
    monkeypatch.setattr(
        Solver, "start", lambda r, x: counts.append(r.state.size.guards) or start(r, x)
    )

    def loss(p, **options):
        return np.sum(final(rate, 0.5, np.sin(np.arange(len(p))), args=(p,), **options) ** 3)

    gradient = rd.grad(loss)(PARAMETERS, rtol=1e-9) @ DIRECTION
    up, down = (loss(PARAMETERS + h * DIRECTION, dt=1e-3) for h in (1e-5, -1e-5))
    close(gradient, (up - down) / 2e-5, 1e-4)
    return max(counts)


@pytest.mark.parametrize("rate", [upwind, minmod, minmod_by_cases, van_albada, tabulated])
def test_many_kinks_are_left_to_error_control(rate, monkeypatch):
    assert guards_of(rate, monkeypatch) == 0


def test_rounding_makes_no_jump_on_a_fine_grid(monkeypatch):
    counts, start = [], Solver.start
    monkeypatch.setattr(
        Solver, "start", lambda r, x: counts.append(r.state.size.guards) or start(r, x)
    )
    final(minmod, 1e-9, np.sin(np.arange(10_000)), args=(1.0,))
    assert counts == [0]


def test_one_jump_among_many_kinks_is_still_a_switch(monkeypatch):
    def rate(t, u, p):
        return upwind(t, u, p) + (u[1] < 0.8)

    assert guards_of(rate, monkeypatch) == 2  # With the one that ends sliding.


@pytest.mark.parametrize("late", [False, True])
def test_many_jumps_keep_their_terms(late):
    """Each cell falls at the rate p to zero, and twice as fast from there."""
    u0, p = np.linspace(0.2, 0.8, 120), np.ones(120)

    def rate(t, u, p):
        return -p * np.where((u < 0) & (t > 0.1) if late else u < 0, 2, 1)

    close(rd.grad(lambda u0: final(rate, 1, u0, args=(p,)).sum())(u0), 2)


HIDDEN = {  # Each is 0 until u has fallen to a threshold, and 1 from there on.
    "schedule": lambda t, u: (t % 24 > 0.01) * (t % 24 < 18) * (t > 0.02) * (t < 9) * (u < 0.03),
    "capacity": lambda t, u: (np.sum(u**2) < 400) * (u < 0.03),
    "tail": lambda t, u: np.tanh(np.exp(500 - np.sum(u**2))) * (u < 0.03),
    "ramp over line": lambda t, u: np.minimum(2 * u, 0) / (2 * u),
    "size over line": lambda t, u: (1 - abs(2 * u) / (2 * u)) / 2,
    "uncrossed": lambda t, u: np.where(u + np.sum(u**2) < 400, np.where(u < 0.03, 1, 0), 0),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_jump_keeps_its_term(name):
    def rate(t, u):
        return -1 - HIDDEN[name](t, u)

    close(rd.grad(lambda u0: final(rate, 1, u0).sum())(np.linspace(0.2, 0.8, 120)), 2)


ACCIDENTS = {  # Each is continuous wherever its comparison ties at small whole numbers.
    "cube": lambda u, v, c: np.where(u**3 > c, u, c),
    "exp": lambda u, v, c: np.where(np.exp(u) > c, u, 0),
    "sin": lambda u, v, c: np.where(np.sin(u) > u * v, u, 0),
    "gate": lambda u, v, c: np.where(u > c, u - c + (np.sum(u**2) < 400), 0),
    "tail": lambda u, v, c: np.where(u > c, u - c + np.exp(-np.sum(u**2)), 0),
    "cap": lambda u, v, c: np.where(u > c, u, np.minimum(c, np.sum(u**2))),
    "mask": lambda u, v, c: np.where(u > v, u, np.where(c < 0, v, 0)),
    "pole": lambda u, v, c: np.where(u + c > 0, u + c, 0) / (u + c),
    "shared zero": lambda u, v, c: np.where(u * v > 0, u * v / u, 0),
}


@pytest.mark.parametrize("name", ACCIDENTS)
def test_a_jump_that_whole_numbers_miss_is_a_switch(name, monkeypatch):
    def spy(function, moving, many):
        raise InterruptedError(np.count_nonzero(continuous(function, moving, many)))

    def total(c):
        return final(lambda t, u: ACCIDENTS[name](u, np.roll(u, 1), c), 1, START).sum()

    monkeypatch.setattr(switches, "continuous", spy)
    with pytest.raises(InterruptedError, match=r"^0$"):
        rd.grad(total)(1.3)


def test_a_threshold_on_a_function_of_the_state_keeps_its_term():
    """Each cell decays until it reaches log c, and rests there."""

    def total(c):
        return final(lambda t, u: -np.where(np.exp(u) > c, u, 0), 3, np.linspace(1, 2, 120)).sum()

    close(rd.grad(total)(1.5), 120 / 1.5)


@pytest.mark.parametrize(
    ("reached", "cell"),
    [(np.any, 0), (np.all, 119), (lambda low: np.sum(low) > 10, 10)],
    ids=["any", "all", "quorum"],
)
def test_a_jump_at_a_count_of_cells_keeps_its_term(reached, cell):
    """All fall twice as fast once that cell is at zero, which is at the time u0[cell]."""

    def total(u0):
        return final(lambda t, u: -np.ones(120) - reached(u < 0), 1, u0).sum()

    close(rd.grad(total)(np.linspace(0.2, 0.8, 120)), 1 + 120 * np.eye(120)[cell])


def potential(side, bend):
    """Decay that a potential drives. Its equations come in another order than its unknowns."""

    def g(t, x, z, p):
        (x, z), inside = (a.reshape(side, side) for a in (x, z)), (slice(1, -1),) * 2
        around = z[2:, 1:-1] + z[:-2, 1:-1] + z[1:-1, 2:] + z[1:-1, :-2]
        balance = around - 4 * z[inside] + x[inside] / 10 - (bend and z[inside] ** 3)
        return np.concatenate([balance.ravel(), z[0], z[-1], z[1:-1, 0], z[1:-1, -1]])

    return lambda t, x, z, p: np.roll(x, 1) - x - p * x * z, g


@pytest.mark.parametrize(("side", "bend"), [(24, 0), (10, 1)])
def test_a_dae_keeps_its_matrix_sparse(side, bend, monkeypatch):
    (f, g), x0, matrices = potential(side, bend), 1 + np.cos(np.arange(side**2)) / 2, []
    factors = SparseJacobian.factors
    monkeypatch.setattr(
        SparseJacobian, "factors", lambda m: matrices.append(factors(m)) or matrices[-1]
    )

    def loss(p, method):
        sol = rd.solve_dae(f, g, (0, 0.2), x0, 0 * x0, args=(p,), t_eval=[0.2], method=method)
        return np.sum(sol.y**2)

    value, gradient = rd.value_and_grad(loss)(x0, "Rodas5P")
    close(value, loss(x0, "DOP853"), 1e-8)
    up, down = (loss(x0 * (1 + h), "DOP853") for h in (1e-4, -1e-4))
    close(gradient @ x0, (up - down) / 2e-4, 1e-6)
    close(rd.jvp(lambda p: loss(p, "Rodas5P"), (x0,), (x0,))[1], gradient @ x0, 1e-7)
    assert {(len(lu.pattern.rows) < 10 * side**2, lu.pivotings) for lu in matrices} == {(True, 0)}


def test_a_long_chain_of_equations_is_one_block():
    def g(t, x, z):
        return z - np.append(x, z[:-1] / 2 + x / 2)

    sol = rd.solve_dae(lambda t, x, z: -z[-1:], g, (0, 1), [1], np.zeros(3000), t_eval=[1])
    close(sol.z, np.exp(-1))


def test_events_in_a_large_stiff_model():
    """The mean decays at the rate k whatever the diffusion, and is doubled when it reaches ½."""

    def loss(k):
        def rate(t, y):
            return 1e4 * (np.roll(y, 1) - 2 * y + np.roll(y, -1)) - k * y

        doubling = rd.Event(lambda t, y: y.mean() - 0.5, lambda t, y: 2 * y, direction=-1)
        sol = rd.solve_ivp(rate, (0, 1), START / START.mean(), t_eval=[1], events=doubling)
        assert sol.nlu > 0
        return sol.t_events[0][0] + sol.y.mean()

    for mode in ("forward", "adjoint"):
        close(rd.grad(loss, mode=mode)(1.0), -np.log(2) - 2 / np.e)


def test_a_solve_that_cannot_fit_is_refused_before_it_starts(monkeypatch):
    def solve(times, k=1.0):
        return rd.solve_ivp(lambda t, y: -k * y, (0, 1), np.ones(20_000), t_eval=times).y[0, -1]

    monkeypatch.setattr(Solver, "start", None)
    monkeypatch.setenv("RETRODICT_MEMORY", "16")
    with pytest.raises(rd.DataError, match=r"states at 1,000,000 times would need 480\.0 GB"):
        solve(np.linspace(0, 1, 10**6))
    with pytest.raises(rd.DataError, match=r"tracing a solve .* would need 25\.0 GB"):
        rd.grad(solve, 1)(np.linspace(0, 1, 5000), 1.0)
    with pytest.raises(rd.DataError, match="the dense Jacobian of 40,000 variables would need"):
        rd.solve_ivp(lambda t, y: -y, (0, 1), np.ones(40_000), "IDA")


def test_auto_stays_explicit_where_the_factors_would_not_fit(monkeypatch):
    def rate(t, y):
        y = y.reshape(26, 26, 26)
        return 300 * sum(np.roll(y, k, axis) - y for k in (1, -1) for axis in range(3)).ravel()

    monkeypatch.setenv("RETRODICT_MEMORY", "0.07")
    y0 = np.cos(np.arange(26**3))
    assert rd.solve_ivp(rate, (0, 0.7), y0, t_eval=[0.7], rtol=1e-3).nlu == 0
    with pytest.raises(rd.DataError, match="the stiff method's factors would need"):
        rd.solve_ivp(rate, (0, 1), y0, "BDF", t_eval=[1])
