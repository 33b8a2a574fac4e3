"""What a model's functions leave behind: scratch space works, logs are kept, memory is refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import close, final

import retrodict as rd


def closing(valve, close_it):
    def reset(t, y):
        close_it(valve)
        return y

    return rd.Event(lambda t, y: y[0] - 1, reset)


@pytest.mark.parametrize(
    ("valve", "flow", "close_it"),
    [
        ({"open": True}, lambda v: 1.0 * v["open"], lambda v: v.update(open=False)),
        (SimpleNamespace(mode="a"), lambda v: v.mode == "a", lambda v: setattr(v, "mode", "b")),
        (np.ones(1), lambda v: v[0], lambda v: v.fill(0)),
        ([], lambda v: 1.0 - len(v), lambda v: v.append(1)),
        (set(), lambda v: 1.0 - len(v), lambda v: v.add(1)),
    ],
)
def test_a_reset_that_changes_what_the_rates_read_is_refused(valve, flow, close_it):
    with pytest.raises(rd.TraceError, match=r"test_side_effects\.py.*a state"):
        rd.solve_ivp(lambda t, y: [flow(valve)], (0, 2), [0.0], events=closing(valve, close_it))
    assert flow(valve) == 1


def test_a_guard_that_reads_what_the_rates_stored_is_refused():
    last = SimpleNamespace(force=1.0)

    def rate(t, y):
        last.force = 1 - y[0]
        return [1.0]

    with pytest.raises(rd.TraceError, match="another part of the model"):
        rd.solve_ivp(rate, (0, 2), [0.0], events=lambda t, y: last.force)


def test_resets_write_their_logs_once_for_each_event():
    def solve(k):
        def empty(t, y):
            log.append(("full", t))
            return [0.0]

        def dose(t, y, amount):
            log.append((amount, y[0]))
            return y + amount

        events = (
            rd.Event(lambda t, y: y[0] - 1, empty),
            rd.Event.at([2.5, -1, 0.2], dose, [0.1, 9, 0.3]),
        )
        return final(lambda t, y: [k], 2.55, [0.0], events=events)[0]

    jitted = rd.jit(solve)
    for f in (solve, rd.grad(solve), jitted, jitted):
        log = []
        f(1.0)
        assert [entry[0] for entry in log] == [0.3, "full", "full", 0.1]
        close([entry[1] for entry in log], [0.2, 0.7, 1.7, 0.8])


def counting(state, t, y):
    state.calls += 1
    return -y * (state.calls < 50)


def latching(state, t, y):
    if y[0] < 0.5:
        state.mode = "off"
    return -y if state.mode == "on" else 0 * y


@pytest.mark.parametrize("rate", [counting, latching])
def test_memory_between_calls_is_refused(rate):
    state = SimpleNamespace(calls=0, mode="on")
    with pytest.raises(rd.TraceError, match="remembers values"):
        rd.grad(lambda a: final(lambda t, y: rate(state, t, y), 1, [a])[0])(1.0)


def test_scratch_space_counters_and_preparations_are_no_memory():
    state, scratch = SimpleNamespace(calls=0, matrix=None, seen=[]), np.zeros(1)

    def rate(t, y):
        state.calls += 1
        if state.calls > 10**6:
            raise RuntimeError("too slow")
        if state.matrix is None:
            state.matrix = np.zeros((1, 1))
            state.matrix[0, 0] = -1
        state.seen.append(t)
        scratch[:] = state.matrix @ y
        return scratch

    close(rd.grad(lambda a: final(rate, 1, [a])[0])(1.0), np.exp(-1))
