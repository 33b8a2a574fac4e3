"""rd.scan, against the same loop in Python."""

import math
import os
import signal
import threading
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import both_modes, close, differences, final, runs_of, unrolled

import retrodict as rd
from retrodict.transforms.control_flow import driver

TABLE = np.array([0.3, -0.2, 0.5, 0.1])


def pendulum(p, scan=rd.scan, length=12):
    def step(state, push):
        angle, speed = state
        speed = speed + 0.1 * (push - p[0] * np.sin(angle) - p[1] * speed)
        return (angle + 0.1 * speed, speed), angle**2

    (angle, _), ys = scan(step, (p[2], 0.0), p[1] * np.cos(np.arange(length)))
    return angle + np.sum(ys * np.cos(np.arange(length)))


def thermostat(p, scan=rd.scan):
    def step(state, _):
        heat, on, switches = state
        if heat > 1.3 if on else heat < 1.1:
            on, switches = not on, switches + 1
        heat = heat + 0.3 * (p[0] * on - p[1] * math.sqrt(heat)) + 0.01 * TABLE[switches % 4]
        return (heat, on, switches), heat

    (_, _, switches), ys = scan(step, (p[2], True, 0), length=20)
    return np.sum(ys**2) * switches


def nested(p, scan=rd.scan):
    def outer(y, x):
        if x > 0.2:
            y, path = scan(lambda z, w: (np.tanh(z * p[0] + x * w), z[0]), y, TABLE * p[1])
            y = y + path.sum()
        return y, y[1]

    return np.sum(scan(outer, p[1:] * 1.0, np.sin(np.arange(6)))[1] ** 2)


def in_place(p, scan=rd.scan):
    def step(u, _):
        u[1:-1] += 0.1 * p[0] * np.diff(u**2, 2)
        u[0] = p[1]
        return u, u[3]

    return np.sum(scan(step, np.linspace(0, 1, 40) ** 2 * p[2], length=9)[0] ** 3)


def rotating(p, scan=rd.scan):
    z, ys = scan(lambda z, x: (z * np.exp(1j * p[0] * x) + p[1], z), p[2], TABLE)
    return abs(z) + np.sum(ys.imag**2)


def network(p, scan=rd.scan):
    weights = np.sin(np.arange(1600.0).reshape(40, 40) * p[0]) * p[1]
    return scan(lambda h, _: (np.tanh(weights @ h), None), np.ones(40) * p[2], length=3)[0].sum()


P = np.array([1.7, 0.6, 0.9])
LOOPS = pytest.mark.parametrize("f", [pendulum, thermostat, nested, in_place, rotating, network])


@LOOPS
@both_modes
def test_values_and_gradients(f, mode):
    close(f(P), f(P, unrolled), 1e-11)
    gradient = rd.grad(f, mode=mode)
    close(gradient(P), differences(lambda p: f(p, unrolled), P, 1e-7), 1e-5)
    fast = rd.jit(gradient)
    for p in (P, 1.1 * P, 0.8 * P):
        close(fast(p), rd.grad(f)(p, unrolled), 1e-9)


@pytest.mark.parametrize("f", [pendulum, thermostat, nested])
@pytest.mark.parametrize("inner", ["forward", "adjoint"])
@both_modes
def test_second_derivatives(f, inner, mode):
    expected = rd.hessian(f)(P, unrolled)
    close(rd.jacobian(rd.grad(f, mode=inner), mode=mode)(P), expected, 1e-9, 1e-12)
    close(rd.hessian(f)(P), expected, 1e-9, 1e-12)


@both_modes
def test_a_long_table_beside_a_nested_loop(mode):
    table = np.cos(np.arange(500))

    def f(p, scan=rd.scan):
        def step(c, k):
            return scan(lambda c, _: (np.sin(p[0] * c), None), c + p[1] * table[k], length=2)[0], c

        return scan(step, p[2], np.arange(0, 500, 50))[1].sum()

    for p in (P, P / 2):
        close(rd.grad(f, mode=mode)(p), rd.grad(f)(p, unrolled), 1e-10)


def test_third_derivatives():
    close(rd.jacobian(rd.hessian(pendulum))(P), rd.jacobian(rd.hessian(pendulum))(P, unrolled))


@both_modes
def test_a_jacobian_by_the_xs(mode):
    jacobian = rd.jacobian(lambda xs: rd.scan(lambda c, x: (c / 2 + x, c), 0, xs)[1], mode=mode)
    k = np.arange(5)
    close(jacobian(np.ones(5)), np.tril(0.5 ** (k[:, None] - k - 1.0), -1))


def test_trees_and_types():
    State = namedtuple("State", "count flag total nothing")

    def step(state, x):
        total = {"b": state.total["b"] + x["row"], "a": state.total["a"] + x["n"] / 2}
        return State(state.count + x["n"], not state.flag, total, None), (x["n"] > 1, None, [1, 2])

    start = State(0, False, {"a": 0, "b": [0.0, 1.0]}, None)
    last, (large, nothing, pairs) = rd.scan(step, start, {"n": range(3), "row": np.ones((3, 2))})
    assert (type(last), type(last.count), last.count, last.flag) == (State, int, 3, True)
    assert (list(last.total), last.total["a"], last.nothing) == (["a", "b"], 1.5, None)
    assert (last.total["b"].tolist(), nothing) == ([3, 4], None)
    assert (large.dtype, large.tolist()) == (bool, [False, False, True])
    assert (pairs.dtype, pairs.shape) == (np.int64, (3, 2))


def test_no_steps():
    def f(c):
        return rd.scan(lambda c, x: (c * x[0], {"y": c * x}), c, np.empty((0, 3)))

    last, ys = f(2.0)
    assert (last, ys["y"].shape) == (2, (0, 3))
    assert rd.grad(lambda c: f(c)[0] + f(c)[1]["y"].sum())(2.0) == 1
    assert rd.scan(lambda c, x: (c + x, x), 1.0, [])[1].shape == (0,)
    assert rd.scan(lambda c, x: (c, x), None, length=5) == (None, None)


def test_the_step_is_traced_once_and_never_stale():
    gain = np.ones(1)

    def step(c, _):
        return c + gain[0], None

    for gain[0] in (1.0, 2.0, 0.0):
        with runs_of(step) as runs:
            assert rd.scan(step, 0.0, length=1000)[0] == 1000 * gain[0]
        assert len(runs) == 1


@both_modes
def test_a_state_that_rests_under_a_root(mode):
    inflow = np.array([0, 0, 0, 1, 1, 1.0])

    def tank(p, scan=rd.scan):
        return scan(lambda h, q: (h + 0.1 * (p[0] * q - np.sqrt(p[1] * h)), None), 0.0, inflow)[0]

    close(rd.grad(tank, mode=mode)(P), differences(lambda p: tank(p, unrolled), P))
    with pytest.warns(rd.GradientWarning):
        rd.grad(lambda c: rd.scan(lambda c, _: (np.sqrt(c), None), c, length=1)[0], mode=mode)(0.0)


@given(st.integers(1, 700), st.sampled_from([4, 8, 20, 64]))
def test_checkpoints_change_nothing(length, room):
    expected = rd.grad(pendulum, mode="forward")(P, length=length)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "CHECKPOINT_BYTES", 0)
        patch.setattr(driver, "_FEW_CHECKPOINTS", room)
        fast = rd.jit(rd.grad(lambda p: pendulum(p, length=length), mode="adjoint"))
        for _ in range(3):
            close(fast(P), expected, 1e-9, 1e-12)


@given(st.integers(1, 2**53), st.integers(128, 10**6))
def test_checkpoints_fit_their_room(length, room):
    levels, bits = driver.checkpoint_levels(length, room)
    assert 2 ** (levels * bits) >= length
    assert min(length, levels << bits) <= room


def test_an_adjoint_needs_bounded_memory():
    def loss(u, steps):
        return np.sum(rd.scan(lambda u, _: (u - u * u / steps, None), u, length=steps)[0])

    u = np.linspace(0.5, 1, 200)
    rd.grad(loss)(u, 1000)
    tracemalloc.start()
    gradient = rd.grad(loss)(u, 1_000_000)  # All its states would take 1.6 GB.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * driver.CHECKPOINT_BYTES
    close(gradient, 1 / (1 + u) ** 2, 1e-5)


def test_threads_share_a_loop():
    points = [P * (1 + k / 50) for k in range(16)]
    gradient = rd.grad(lambda p: pendulum(p, length=20_000), mode="adjoint")
    for f in (gradient, rd.jit(gradient)):
        with ThreadPoolExecutor(4) as pool:
            close(list(pool.map(f, points)), list(map(gradient, points)), 1e-12)


def test_ctrl_c():
    def spin(length):
        return rd.scan(lambda c, _: (np.cos(c), None), 0.0, length=length)[0]

    spin(1)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(10**13)
    assert spin(1) == 1


def test_a_fit():
    def logistic(t, rate, start):
        return rd.scan(lambda n, dt: (n + dt * rate * n * (1 - n), n), start, np.gradient(t))[1]

    t = np.arange(30.0)
    y = logistic(t, 0.4, 0.05) + 1e-7 * np.cos(t)
    found = rd.fit(logistic, {"t": t, "y": y}, start={"rate": 0.2, "start": 0.1})
    close([found.params["rate"], found.params["start"]], [0.4, 0.05], 1e-5)


@both_modes
@pytest.mark.parametrize("rounds", [6, 2000])
def test_inside_a_right_hand_side(mode, rounds):
    def end(k):
        def rate(t, y):  # Heron's rule gives the root of k·y.
            return -rd.scan(lambda r, _: ((r + k * y / r) / 2, None), y, length=rounds)[0]

        return final(rate, 1.0, [1.0])[0]

    close(rd.value_and_grad(end, mode=mode)(1.44), (0.16, -0.4 / 2.4))


def test_a_solver_finds_the_jumps_inside_a_loop():
    def end(start):
        def rate(t, y):
            return rd.scan(lambda c, x: (c + (t > start * x), None), 0.0, [1.0, 2.0])[0]

        return final(rate, 1.0, [0.0])[0]

    close(rd.value_and_grad(end)(0.3), (1.1, -3))


@both_modes
def test_opaque_code(mode):
    def f(p, gamma=rd.opaque(special.gamma)):  # noqa: B008
        return rd.scan(lambda c, x: (gamma(c) + p[0] * x, None), p[2], TABLE)[0]

    close(rd.grad(f, mode=mode)(P), differences(f, P), 1e-6)


def test_a_step_that_raises_is_named():
    def f(c):
        return rd.scan(lambda c, _: (c - 1, math.log(c)), c, length=5)[1].sum()

    with pytest.raises(ValueError, match=r"(?s)math domain.*in step 3 of"):
        f(2.5)
    fast = rd.jit(rd.grad(f))
    fast(9.0)
    with pytest.raises(rd.SolveError, match=r"test_scan.py:\d+: in step 3 of.*math domain"):
        fast(2.5)
    with pytest.raises(rd.SolveError, match=r"in step 4 of.*out of bounds"):
        rd.grad(lambda c: rd.scan(lambda c, k: (c * TABLE[k], None), c, np.arange(6))[0])(1.0)


def test_a_failure_that_is_caught_is_not_replayed():
    @rd.jit
    @rd.grad
    def slope(c):
        try:
            return rd.scan(lambda c, _: (math.log(c), None), c, length=1)[0]
        except rd.SolveError:
            return 0 * c

    assert [slope(c) for c in (-1.0, 2.0, 4.0, -1.0, 0.5)] == [0, 0.5, 0.25, 0, 2]


def test_what_cannot_be_traced_runs_in_python():
    def halvings(c, x):
        while c > x:
            c = c / 2
        return c, c

    def congruential(seed, _):
        return (1103515245 * seed + 12345) % 2**31, seed

    log = []
    for step, start, xs in [
        (halvings, 100.0, [9.0, 1.0]),
        (congruential, 1, range(5)),
        (lambda c, x: (3 * c, c), 1, range(38)),
        (lambda c, x: (c + x, log.append(c) or 0), 1.0, [2.0, 3.0]),
    ]:
        for scan in (rd.scan, lambda step, c, xs: rd.jit(lambda c: rd.scan(step, c, xs))(c)):
            with pytest.warns(RuntimeWarning, match="cannot be traced"):
                last, ys = scan(step, start, xs)
            assert (last, ys.tolist()) == (lambda c, y: (c, y.tolist()))(*unrolled(step, start, xs))
    assert log == [1, 3] * 4
    with pytest.raises(rd.TraceError, match="while"):
        rd.grad(lambda c: rd.scan(halvings, c, [9.0])[0])(100.0)


def test_each_step_draws_anew():
    random = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="random numbers"):
        _, ys = rd.scan(lambda c, _: (c, random.normal()), 0.0, length=3)
    assert len(set(ys)) == 3


def test_a_step_that_remembers_is_refused():
    memory, typed = [0.0], {"box": SimpleNamespace(n=0)}

    def step(c, x):
        memory[0] += x
        return c + memory[0], None

    exec("n = 0\ndef step(c, x):\n    global n\n    n += 1\n    return c + n, None", typed)
    exec("def counting(c, x):\n    box.n += 1\n    return c + box.n, None", typed)
    for f in (step, typed["step"], typed["counting"]):
        with pytest.raises(rd.TraceError, match="remembers"):
            rd.scan(f, 0.0, TABLE)


def test_scratch_space_is_allowed_and_a_record_is_not_lost():
    scratch, record = np.zeros(2), np.zeros(4)

    def step(c, k):
        scratch[:] = c, c * c
        return scratch.sum(), None

    def recording(c, k):
        record[k] = c
        return 2 * c, None

    assert rd.grad(lambda c: rd.scan(step, c, length=2)[0])(1.0) == 15
    with pytest.warns(RuntimeWarning, match="Return them as y"):
        rd.scan(recording, 1.0, range(4))
    assert record.tolist() == [1, 2, 4, 8]

    def logged(c):
        path = [c]
        rd.scan(lambda c, _: (2 * c, path.append(c)), c, length=2)
        return sum(path)

    with pytest.raises(rd.TraceError, match="Return them as y"):
        rd.grad(logged)(1.0)


@pytest.mark.parametrize(
    ("step", "arguments", "cause"),
    [
        (lambda c, x: (np.append(c, x), x), (TABLE, TABLE), r"carry.*\(4,\)> to <shape \(5,\)"),
        (lambda c, x: (c[0], x), ((1, 2), TABLE), r"tuple\(<number>, <number>\) to <number>"),
        (lambda c, x: (c, [x] if x > 0 else x), (0.0, TABLE), "y of rd.scan changes"),
        (lambda c, x: c + x, (TABLE[:2], TABLE), r"must return \(carry, y\)"),
        (lambda c, x: (c, "text"), (0.0, TABLE), "must be numbers"),
        (lambda c, x: (c, x), (0.0,), "needs `xs`, or a `length`"),
        (lambda c, x: (c, x), (0.0, 5), "single number"),
        (lambda c, x: (c, x), (0.0, (TABLE, P)), "lengths in rd.scan differ: 4, 3"),
        (lambda c, x: (c, x), (0.0, TABLE, 3), "differ"),
        (lambda c, x: (c, x), (0.0, None, 2.5), "an integer from 0 up"),
        (lambda c, x: (c, c), (0.0, None, 10**14), "memory"),
        (0.0, (print, TABLE), "step function first"),
    ],
)
def test_mistakes_are_named(step, arguments, cause):
    with pytest.raises(rd.DataError, match=cause):
        rd.scan(step, *arguments)
