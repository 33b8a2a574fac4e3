"""A small `odeint` that keeps coming back is replayed, and gives what a fresh one would."""

import ctypes
import math
import os
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import retrodict as rd
from retrodict.integrate import odeint

INPUTS = np.linspace(0.5, 2.0, 40)
LISTED = INPUTS.tolist()
SPAN = [0.0, 0.3]
level = 0.0


def relaxed(u, y=1.0):
    return u + (y - u) * math.exp(-0.3)


def ends(solve):
    return [solve(i, u)[-1, 0] for i, u in enumerate(LISTED)]


@pytest.fixture
def traces(monkeypatch):
    made, solved = [], odeint._solved
    monkeypatch.setattr(odeint, "_solved", lambda *given: made.append(1) or solved(*given))
    return made


@dataclass
class Plant:
    u: float = 0.0

    def rate(self, y, t):
        return self.u - y


def by_global(i, u):
    global level
    level = u
    return rd.odeint(lambda y, t: level - y, 1.0, SPAN)


def by_attribute(i, u, plant=Plant()):  # noqa: B008
    plant.u = u
    return rd.odeint(plant.rate, 1.0, SPAN)


@pytest.mark.parametrize(
    "solve",
    [
        lambda i, u: rd.odeint(lambda y, t, u: u - y, 1.0, SPAN, args=(u,)),
        lambda i, u: rd.odeint(lambda y, t, p: p["u"][0] - y, [1], SPAN, ({"u": np.array([u])},)),
        lambda i, u: rd.odeint(lambda y, t, u=u: u - y, 1.0, [i, i + 0.3]),
        lambda i, u: rd.odeint(lambda y, t: INPUTS[i] - y, 1.0, SPAN),
        lambda i, u: rd.odeint(lambda y, t: LISTED[i] - y, 1.0, SPAN),
        by_global,
        by_attribute,
    ],
)
def test_one_trace_serves_a_loop_whose_input_changes(solve, traces):
    assert_allclose(ends(solve), relaxed(INPUTS), 1e-7)
    assert len(traces) == 4


def test_each_side_of_a_branch_on_an_input_is_right():
    def rate(y, t, u):
        return (u if u > 1 else -u) - y

    found = ends(lambda i, u: rd.odeint(rate, 1.0, SPAN, args=(u,)))
    assert_allclose(found, relaxed(np.where(INPUTS > 1, INPUTS, -INPUTS)), 1e-7)


def test_what_is_not_an_input_is_watched():
    table, deep = np.zeros(1000), [[[[[[[0.0]]]]]]]

    def solve(i, u):
        if i % 10 == 0:
            table[500] = u
        if i % 10 == 5:
            deep[0][0][0][0][0][0][0] = u
        expected.append(relaxed(table[500] + np.sum(deep)))
        return rd.odeint(lambda y, t: table[500] + np.sum(deep) - y, 1.0, SPAN)

    expected = []
    assert_allclose(ends(solve), expected, 1e-7)


def test_state_outside_python_is_read_again(monkeypatch):
    hidden = ctypes.c_double()

    def compiled(i, u):
        hidden.value = u if i > 20 else 1.0
        return rd.odeint(lambda y, t: hidden.value - y, 0.0, SPAN)

    def environment(i, u):
        monkeypatch.setenv("INFLOW", repr(u if i > 20 else 1.0))
        return rd.odeint(lambda y, t: float(os.environ["INFLOW"]) - y, 0.0, SPAN)

    expected = relaxed(np.where(np.arange(40) > 20, INPUTS, 1.0), 0.0)
    for solve in compiled, environment:
        assert_allclose(ends(solve), expected, 1e-7)


def test_scratch_space_that_is_reached_twice_stays_one_array():
    scratch = np.zeros(1)

    def rate(y, t, u, same):
        same[0] = u * (u > 1)
        return scratch[0] - y

    found = ends(lambda i, u: rd.odeint(rate, 1.0, SPAN, args=(u, scratch)))
    assert_allclose(found, relaxed(INPUTS * (INPUTS > 1)), 1e-7)


def test_a_model_that_prints_does_so_for_each_solve(capsys):
    ends(lambda i, u: rd.odeint(lambda y, t: print("input", u) or u - y, 1.0, SPAN))
    assert {f"input {u}" for u in LISTED} == set(capsys.readouterr().out.splitlines())


def test_failures_and_bad_input_are_reported_after_replays():
    def solve(y0, u):
        return rd.odeint(lambda y, t: math.sqrt(u) * y**2, y0, [0.0, 1.0])

    for _ in range(6):
        assert_allclose(solve(0.5, 1.0)[-1], 1, 1e-7)
    with pytest.warns(RuntimeWarning):
        assert np.isnan(solve(2.0, 1.0)[-1])
    with pytest.raises(rd.DataError, match="finite"):
        solve(math.nan, 1.0)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        solve(0.5, -1.0)
