"""A small `odeint` that keeps coming back is replayed, and gives what a fresh one would."""

import builtins
import ctypes
import math
import os
import sys
from dataclasses import dataclass, replace
from functools import lru_cache, partialmethod, singledispatch

import numpy as np
import pandas as pd
import pytest
import scipy.constants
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


def assert_follows(change, read):
    """After `change()`, which comes once replays have begun, `read()` is 2 and no longer 1."""

    def end():
        return rd.odeint(lambda y, t: read() - y, 1.0, SPAN)[-1, 0]

    assert_allclose([end() for _ in range(5)], 1, 1e-7)
    change()
    assert_allclose([end() for _ in range(2)], relaxed(2.0), 1e-7)


class Mode:
    pass


def law():
    return lambda: None


@pytest.mark.parametrize("make", [Mode, law, lambda: np.ones(1), lambda: float("1.5")])
@pytest.mark.parametrize("in_a_class", [False, True])
def test_what_is_chosen_keeps_its_identity(make, in_a_class):
    special, chosen = make(), [make()]
    modes = type("Modes", (), {"special": special})
    reads = (lambda: 1 + (chosen[0] is special)), (lambda: 1 + (chosen[0] is modes.special))
    assert_follows(lambda: chosen.insert(0, special) or chosen.pop(), reads[in_a_class])


@pytest.mark.parametrize(("special", "other"), [(Mode(), Mode()), (law(), law()), (math.nan, 1.0)])
def test_what_is_chosen_is_found_by_its_identity(special, other):
    gains, chosen = {special: 2.0}, [other]
    assert_follows(
        lambda: chosen.insert(0, special) or chosen.pop(), lambda: 1 + (chosen[0] in [*gains])
    )


def test_an_object_that_is_reached_twice_is_still_replayed(traces):
    plant = Plant()

    def solve(i, u):
        plant.u = u
        return rd.odeint(lambda y, t, same: (plant.u + same.u) / 2 - y, 1.0, SPAN, (plant,))

    assert_allclose(ends(solve), relaxed(INPUTS), 1e-7)
    assert len(traces) == 4


class Private:
    __slots__ = ("__k",)

    def __init__(self):
        self.__k = 1.0

    def double(self):
        self.__k = 2.0

    def k(self):
        return self.__k


class Tagged(np.ndarray):
    gain = 1.0


def test_attributes_that_lie_in_unusual_places_are_watched(monkeypatch):
    private, tagged, grid = Private(), np.ones(2).view(Tagged), np.zeros((1, 200))
    series, table = pd.Series([0.0], name=1.0), pd.DataFrame({"a": [0.0]})
    row = np.ones(2, [("k", float)])[0]
    assert_follows(private.double, lambda: private.k())
    assert_follows(lambda: setattr(tagged, "gain", 2.0), lambda: tagged.gain)
    assert_follows(lambda: grid.resize(2, 100, refcheck=False), lambda: len(grid))
    assert_follows(lambda: setattr(series, "name", 2.0), lambda: series.name)
    assert_follows(lambda: setattr(table, "gain", 2.0), lambda: getattr(table, "gain", 1.0))
    table.gain = 1.0
    assert_follows(lambda: setattr(table, "gain", 2.0), lambda: table.gain)
    assert_follows(lambda: row.base["k"].fill(2.0), lambda: row["k"])
    for module, read in (
        (scipy.constants, lambda: scipy.constants.inflow),
        (builtins, lambda: inflow),  # noqa: F821
    ):
        monkeypatch.setattr(module, "inflow", 1.0, raising=False)
        assert_follows(lambda module=module: setattr(module, "inflow", 2.0), read)
    monkeypatch.setattr(sys, "argv", ["model.py"])
    assert_follows(lambda: sys.argv.append("--fast"), lambda: len(sys.argv))


def test_code_that_is_called_without_being_named_is_followed():
    gain = [1.0]

    class Indexed(type):
        def __getitem__(cls, key):
            return gain[0]

    class Table(metaclass=Indexed):
        pass

    class Valve:
        def __init__(self):
            self.flow = gain[0]

    class Pump:
        rate = partialmethod(lambda self, scale: scale * gain[0], 1.0)

    class Level:
        def __eq__(self, other):
            return gain[0] == other

    @dataclass
    class Pipe:
        def __post_init__(self):
            self.flow = gain[0]

    dispatched = singledispatch(lambda x: 0.0)
    dispatched.register(str, lambda x: gain[0])
    valve, pump, height, pipe = Valve(), Pump(), Level(), Pipe()
    for read in (
        lambda: Table[0],
        lambda: type(valve)().flow,
        lambda: pump.rate(),
        lambda: 1 + (height == 2),
        lambda: replace(pipe).flow,
        lambda: dispatched("a"),
    ):
        gain[0] = 1.0
        assert_follows(lambda: gain.insert(0, 2.0) or gain.pop(), read)


def test_fields_that_are_read_without_being_named_are_watched():
    class Plants:
        first, second = Plant(1.0), Plant(1.0)

    def matched():
        match Plants.first:
            case object(u=u):
                return u

    for read in (
        lambda: 1 + (Plants.first != Plants.second),
        lambda: float("{0.u}".format(Plants.first)),  # noqa: UP030, UP032
        matched,
    ):
        Plants.first.u = 1.0
        assert_follows(lambda: setattr(Plants.first, "u", 2.0), read)


def test_a_memoised_function_is_asked_again(tmp_path):
    (path := tmp_path / "gain.txt").write_text("1")
    name = str(path)
    gain = lru_cache(lambda: float(np.loadtxt(name)))
    gain()
    assert_follows(lambda: (path.write_text("2"), gain.cache_clear()), lambda: gain())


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
