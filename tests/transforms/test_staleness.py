"""`rd.jit` notices every change in what its function reads, and loses none of its writes."""

import io
import logging
import os
import sys
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, sparse
from sklearn.dummy import DummyRegressor
from support import close, final, runs_of

import retrodict as rd

DOSE = 1.0


class Patient:
    weight = 1.0

    def __init__(self):
        self.dose, self.history = 1.0, []

    @property
    def exposure(self):
        return self.dose / self.weight

    def __call__(self, x):
        return x * self.exposure


@dataclass(slots=True)
class Slotted:
    dose: float = 1.0


def helper(x):
    return DOSE * x


def closure():
    dose = 1.0

    def change():
        nonlocal dose
        dose = 2.0

    return lambda x: dose * x, change


def reading(thing, read, change):
    return lambda x: x * read(thing), lambda: change(thing)


def in_a_model():
    setup = {"inflow": np.ones(2)}
    f = lambda x: x * final(lambda t, y: setup["inflow"][1], 1, [0.0])[0]  # noqa: E731
    return f, lambda: setup["inflow"].fill(2)


def ending():
    def full(t, y):
        return y[0] - 1

    full.terminal = True
    f = lambda x: x * rd.solve_ivp(lambda t, y: [1], (0, 2), [0], events=full).y[0, -1]  # noqa: E731
    return f, lambda: setattr(full, "terminal", False)


def hidden_by_a_subclass():
    class Base:
        dose = 1.0

    class Derived(Base):
        def __call__(self, x):
            return x * self.dose

    return Derived(), lambda: setattr(Derived, "dose", 2.0)


def in_place(table):
    table.loc[0, "a"] = 2.0


def imported(x):
    import retrodict_test_settings

    return x * retrodict_test_settings.DOSE


def test_whatever_is_read_may_change(monkeypatch, tmp_path):
    np.savetxt(path := tmp_path / "dose.txt", [1.0])
    monkeypatch.setenv("DOSE", "1")
    shared, dates = {"a": 1.0}, pd.Series(pd.to_datetime(["2020-01-01"]))
    settings, patient, bound = ModuleType("settings"), Patient(), partial(lambda x, k: k * x, k=1.0)
    settings.DOSE, settings.__file__ = 1.0, "settings.py"
    monkeypatch.setitem(sys.modules, "retrodict_test_settings", settings)
    for f, change in [
        closure(),
        in_a_model(),
        ending(),
        hidden_by_a_subclass(),
        reading(path, lambda path: np.loadtxt(path), lambda path: np.savetxt(path, [2.0])),
        reading("DOSE", lambda n: int(os.environ[n]), lambda n: monkeypatch.setenv(n, "2")),
        reading(MappingProxyType(shared), lambda d: d["a"], lambda _: shared.update(a=2.0)),
        reading(dates, lambda s: s[0].day, lambda s: s.__setitem__(0, pd.Timestamp("2020-01-02"))),
        reading(np.ones(2000), np.max, lambda long: long.put(1500, 2)),
        reading([1.0] * 2000, max, lambda long: long.__setitem__(1500, 2.0)),
        reading(
            DummyRegressor().fit([0], [1.0]),
            lambda model: model.predict([0])[0],
            lambda model: model.fit([0], [2.0]),
        ),
        (lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "DOSE", 2.0)),
        (imported, lambda: setattr(settings, "DOSE", 2.0)),
        (bound, lambda: bound.keywords.update(k=2.0)),
        (patient, lambda: setattr(patient, "weight", 0.5)),
        (Patient().__call__, lambda: monkeypatch.setattr(Patient, "weight", 0.5)),
        reading(Slotted(), lambda s: s.dose, lambda s: setattr(s, "dose", 2.0)),
        reading(SimpleNamespace(a=1.0), lambda s: vars(s)["a"], lambda s: setattr(s, "a", 2.0)),
        reading({}, lambda d: d.get("dose", 1.0), lambda d: d.update(dose=2.0)),
        reading([[1.0]], lambda rows: len(rows[0]), lambda rows: rows[0].append(0)),
        reading(deque([1.0]), sum, lambda queue: queue.append(1.0)),
        reading(np.ones(4)[::2], np.mean, lambda view: view.base.fill(2)),
        reading(pd.DataFrame({"a": [1.0]}), lambda table: table.a.sum(), in_place),
        reading(pd.DataFrame({"a": [1.0]}), lambda t: t.shape[1], lambda t: t.insert(0, "b", 1)),
        reading(sparse.eye(1).tocsr(), lambda a: a.sum(), lambda a: a.data.fill(2)),
        reading(interpolate.PPoly([[1.0]], [0, 1]), lambda p: p(0.5), lambda p: p.c.fill(2)),
    ]:
        jitted, slope = rd.jit(f), rd.jit(rd.grad(f))
        close([jitted(3.0), jitted(3.0), slope(3.0), rd.grad(jitted)(3.0)], [3, 3, 1, 1])
        change()
        close([slope(3.0), rd.grad(jitted)(3.0), jitted(3.0)], [2, 2, 6])


def test_what_the_code_does_not_name_may_change_without_a_new_trace():
    patient = Patient()
    jitted = rd.jit(patient)
    jitted(1.0)
    with runs_of(Patient.__call__) as runs:
        patient.history.append(1.0)
        assert (jitted(2.0), runs) == (2, [])


def test_a_model_is_fitted_anew_after_its_dose_changed():
    setup, t = {"dose": 10.0}, np.arange(1.0, 8.0)

    @rd.jit
    def model(t, k=0.5):
        return setup["dose"] * np.exp(-k * t)

    for dose in (10.0, 12.0, 12.0):
        setup["dose"] = dose
        close(rd.fit(model, {"t": t, "y": dose * np.exp(-0.3 * t)}).params["k"], 0.3)


def test_no_write_is_lost():
    state, log, buffer = SimpleNamespace(calls=0, total=np.zeros(2)), [], np.zeros(2)
    field, text = rd.Field(np.zeros(2)), io.StringIO()

    def counting(x):
        state.calls += 1

    def adding(x):
        state.total = state.total + x

    def filling(x):
        buffer[:] = 2 * x

    def setting(x):
        field.value = x

    writers = (
        counting,
        adding,
        filling,
        setting,
        lambda x: log.append(x[0]),
        lambda x: text.write("a"),
    )
    for write in writers:
        jitted = rd.jit(lambda x, write=write: [write(x), x.sum()][1])
        assert [jitted(np.full(2, k)) for k in (1.0, 2.0, 3.0, 4.0)] == [2, 4, 6, 8]
    assert (state.calls, log, text.getvalue()) == (4, [1, 2, 3, 4], "aaaa")
    assert (*state.total, *buffer, *field.value) == (10, 10, 8, 8, 4, 4)
    assert {type(state.total), *map(type, log)} == {np.ndarray, np.float64}


@pytest.mark.parametrize(
    "make", [lambda: type("Slot", (), {"__slots__": ["last"]})(), lambda: type("Class", (), {})]
)
def test_a_write_under_a_new_name_is_not_lost(make):
    holder, history, best = make(), deque(), np.inf

    @rd.jit
    def store(x):
        holder.last = 2 * x

    @rd.jit
    def record(x):
        nonlocal best
        best = min(best, x)
        history.append((x, best))

    for x in (3.0, 2.0, 1.0):
        store(x), record(x)
        assert [(type(v), v) for v in (holder.last / 2, best, *history[-1])] == [(float, x)] * 4


def test_an_array_that_is_passed_twice_cannot_be_written():
    with pytest.raises(rd.TraceError, match="twice"):
        rd.jit(lambda a, b: [a.fill(2), b[0]][1])(x := np.ones(2), x)


def test_a_seeded_draw_and_a_silent_logger_are_replayed(caplog):
    logger = logging.getLogger("staleness")

    def f(x):
        logger.debug("at %.1f", x)
        return x * np.random.default_rng(0).normal()

    jitted, expected = rd.jit(f), f(2.0)
    with runs_of(f) as runs:
        assert [jitted(1.0), jitted(2.0)][1] == expected
    assert len(runs) == 1
    with caplog.at_level(logging.DEBUG, "staleness"):
        jitted(3.0)
    assert "at 3.0" in caplog.text


def test_writes_into_arguments_reach_the_caller():
    @rd.jit
    def step(x, numbers, options):
        x *= 2
        numbers[0] = x[0]
        options["last"] = x[1]

    x, numbers, options = np.ones(2), [0.0, 5.0], {"last": 0.0}
    for _ in range(3):
        step(x, numbers, options)
    assert (x.tolist(), numbers, options) == ([8, 8], [8, 5], {"last": 8})


def test_random_numbers_and_output_are_not_frozen(capsys):
    random, stream = np.random.default_rng(0), iter(range(9))
    for f in (lambda x: x + random.normal(), lambda x: x + next(stream)):
        jitted = rd.jit(f)
        assert len({jitted(0.0) for _ in range(3)}) == 3
    jitted = rd.jit(lambda x: print("at", x))
    for x in (1.0, 1.0, 2.0):
        jitted(x)
    assert capsys.readouterr().out == "at 1.0\nat 1.0\nat 2.0\n"


def test_a_function_that_prepares_itself_is_replayed_afterwards():
    cache = {}

    def f(x):
        if "matrix" not in cache:
            cache["matrix"] = np.eye(2)
        return cache["matrix"] @ x

    jitted = rd.jit(f)
    with runs_of(f) as runs:
        for _ in range(5):
            close(jitted(np.ones(2)), 1)
    assert len(runs) == 2


def test_a_buffer_keeps_what_a_differentiated_function_assigned():
    buffer = np.zeros(2)

    def f(k):
        buffer[0] = 3 * k
        return buffer.sum()

    assert (rd.grad(f)(2.0), buffer.tolist()) == (3, [6, 0])
