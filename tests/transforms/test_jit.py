from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import close, final, runs_of

import retrodict as rd


def test_traces_again_only_for_a_new_shape_or_branch():
    def f(x):
        return np.sum(x**2) if x[0] > 0 else -np.sum(x)

    jitted = rd.jit(f)
    calls = [
        ([1.0, 2], 5, 1),
        ([2.0, 3], 13, 1),
        ([-1.0, 5], -4, 2),
        ([3.0, 0], 9, 2),
        ([1.0], 1, 3),
    ]
    with runs_of(f) as runs:
        for x, value, count in calls:
            assert (jitted(np.array(x)), len(runs)) == (value, count)


def test_indices_lengths_and_options_are_checked():
    def f(x, n, kind="sum"):
        return x[n] * np.ones(n) if kind == "sum" else x[:n]

    jitted, x = rd.jit(f), np.array([1.0, 2, 3, 4])
    for n, kind in [(1, "sum"), (2, "sum"), (2, "head"), (3, "head"), (1, "sum")]:
        assert jitted(x, n, kind=kind).tolist() == f(x, n, kind).tolist()


def test_results_keep_their_types_and_share_nothing():
    jitted = rd.jit(
        lambda x: {"y": 2 * x, "sign": x > 0, "z": 1j * x, "ones": np.ones(2), "name": "a"}
    )
    first, second = jitted(np.ones(2)), jitted(np.ones(2))
    first["ones"][:] = second["ones"][:] = second["y"][:] = 0
    third = jitted(-np.ones(2))
    assert (third["sign"].dtype, third["name"], third["ones"].tolist()) == (bool, "a", [1, 1])
    assert (third["z"].tolist(), first["y"].tolist()) == ([-1j, -1j], [2, 2])


def test_objects_that_are_read_or_passed_in_may_change():
    model = SimpleNamespace(k=2.0)
    closed, given = rd.jit(lambda x: model.k * x), rd.jit(lambda x, m: m.k * x)
    assert closed(1.0) == given(1.0, model) == 2
    model.k = 3.0
    assert (closed(1.0), given(1.0, model)) == (3, 3)


def test_derivative_of_a_jitted_function_replays_it():
    def f(k):
        return final(lambda t, y: -k * y, 1, [1])[0] * (2 if k > 1 else 1)

    gradient = rd.grad(rd.jit(f))
    with runs_of(f) as runs:
        slopes = [gradient(0.5), gradient(0.7), gradient(2.0)]
    close(slopes, -np.exp([-0.5, -0.7, -2]) * [1, 1, 2])
    assert len(runs) == 2


def test_a_traced_value_in_a_closure_is_not_frozen():
    held = []
    times = rd.jit(lambda x: held[-1] * x)

    def f(a):
        held.append(a)
        return times(2.0)

    assert [rd.value_and_grad(f)(a) for a in (1.0, 5.0)] == [(2, 2), (10, 2)]


def test_the_solvers_own_steps_are_not_frozen():
    def decay(k):
        return rd.solve_ivp(lambda t, y: -k * y, (0, 5), [1])

    def end(k):
        return decay(k).y[0, -1]

    def total(k):
        return decay(k).y.sum()

    ends, totals = rd.jit(rd.grad(end)), rd.jit(total)
    with runs_of(end) as runs:
        for k in (0.1, 0.101, 3.0, 1.0):
            close(ends(k), -5 * np.exp(-5 * k), atol=1e-9)
            close(totals(k), total(k), 1e-12)
    assert len(runs) == 1


def test_sample_times_may_change_order():
    jitted = rd.jit(lambda t: rd.solve_ivp(lambda t, y: -y, (0, 3), [1], t_eval=t).y[0])
    for t in ([1.0, 2, 3], [3.0, 1, 2], [2.0, 2, 0]):
        close(jitted(t), np.exp(-np.array(t)))
    with pytest.raises(rd.DataError, match="outside t_span"):
        jitted([1.0, 2, 4])


def test_a_failure_in_a_replay_reaches_the_functions_own_handler():
    def f(k):
        try:
            return final(lambda t, y: k * y**2, 1, [1])[0]
        except rd.SolveError:
            return 1e3 * k

    jitted = rd.jit(rd.value_and_grad(f))
    close([jitted(0.5), jitted(2.0)], [(2, 4), (2e3, 1e3)])
    close(jitted(0.5), (2, 4))


def test_threads_share_a_jitted_function():
    jitted = rd.jit(rd.grad(lambda k: final(lambda t, y: -k * y, 1, [1])[0]))
    rates = np.linspace(0.1, 2, 400)
    with ThreadPoolExecutor(4) as pool:
        close(list(pool.map(jitted, rates)), -np.exp(-rates))


def decay(end, k=0.5, **options):
    return rd.solve_ivp(lambda t, y: -k * y, (0, end), [2.0], **options)


@pytest.mark.parametrize("first", [0.0, 0.05, 0.5])
@pytest.mark.parametrize(
    "read",
    [
        lambda sol: sol.y[0, -1],
        lambda sol: sol.y.sum(),
        lambda sol: sol.y[0, 1:-1].sum(),
        lambda sol: 1.0 * len(sol.t),
        lambda sol: 1.0 * sol.y.shape[1],
        lambda sol: 1.0 * sol.y.T[:, 0].size,
        lambda sol: 1.0 * len(sol.sol.ts),
        lambda sol: sol.sol(sol.sol.t_max),
    ],
)
def test_a_replay_follows_the_number_of_steps(read, first):
    def f(end):
        return read(decay(end, method="RK4", dt=0.1, dense_output=True))

    jitted = rd.jit(f)
    for end in (first, 2.0, first):
        close(jitted(end), f(end))


def test_the_ends_of_a_solve_are_replayed_whatever_its_steps():
    def ends(end):
        sol = decay(end)
        (row,) = sol.y
        return sol.y[:, -1][0] + row[-1] + sol.y.T[-1, 0] + sol.y[..., 0][0] * sol.t[-1]

    jitted = rd.jit(rd.value_and_grad(ends))
    with runs_of(ends) as runs:
        for end in (0.0, 1.0, 9.0):
            left = 2 * np.exp(-end / 2)
            close(jitted(end), (3 * left + 2 * end, 2 - 1.5 * left))
    assert len(runs) == 1


@pytest.mark.parametrize(
    "read", [lambda sol: sol.success, lambda sol: sol.get("status"), lambda sol: len(sol.t)]
)
def test_a_replay_notices_a_failure_that_only_the_outcome_shows(read):
    def f(k):
        return 1.0 * read(rd.solve_ivp(lambda t, y: k * y * y, (0, 2), [1], t_eval=[2]))

    jitted = rd.jit(f)
    fine = jitted(0.1)
    with pytest.warns(RuntimeWarning, match="failed"):
        assert jitted(1.0) == f(1.0) != fine


def test_text_and_long_integers_are_not_stale():
    for f in (lambda x: float(f"{x:.2f}"), lambda x: float("%.2f" % x)):  # noqa: UP031
        jitted = rd.jit(f)
        assert (jitted(1.234), jitted(2.341)) == (1.23, 2.34)
    assert rd.jit(lambda n: n % 10)(2**60 + 1) == 7
    with pytest.raises(rd.DataError, match="must be finite"):
        rd.jit(lambda a: final(lambda t, y: -y, 1, [a]))(np.nan)
