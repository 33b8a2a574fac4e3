"""Triggers, delays and priorities, and derivatives through them."""

import numpy as np
import pytest
import sbml_models as m
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import retrodict as rd


@pytest.mark.parametrize(
    ("trigger", "initial", "counts"),
    [
        ("time >= 1", True, [0, 1, 1, 1]),
        ("time > 1", True, [0, 0, 1, 1]),
        ("time == 1", True, [0, 1, 1, 1]),
        ("time - 1 == 0", True, [0, 1, 1, 1]),
        ("time != 1", True, [0, 0, 1, 1]),
        ("time >= 3", True, [0, 0, 0, 1]),
        ("time >= 0", True, [0, 0, 0, 0]),
        ("time >= 0", False, [1, 1, 1, 1]),
        ("time <= 0", False, [1, 1, 1, 1]),
        ("time > 0", True, [0, 1, 1, 1]),
        ("time > 0", False, [0, 1, 1, 1]),
        ("time", False, [0, 1, 1, 1]),
        ("true", False, [1, 1, 1, 1]),
        ("x >= 0", False, [1, 1, 1, 1]),
        ("x >= 0", True, [0, 0, 0, 0]),
        ("x > 1.2 && x < 1.2001", True, [0, 0, 1, 1]),
        ("floor(x) == 1 || time > 2.5", True, [0, 1, 1, 2]),
        ("sin(7 * time) > 0.5", True, [0, 2, 3, 4]),
    ],
)
def test_when_a_trigger_fires(build, trigger, initial, counts):
    model = build(
        m.variables(n=0, x=0), m.rate("x", "1"), m.event(trigger, initial=initial, n="n+1")
    )
    times = [0, 1 + 1e-9 * ("x" in trigger), 2, 3]
    assert model.simulate(times)["n"].tolist() == counts
    assert model.simulate([0])["n"] == counts[0]


def test_doses_at_regular_times_do_not_drift_past_their_samples(build):
    model = build(m.variables(n=0, last=0), m.event("time - last >= 1", n="n + 1", last="time"))
    assert model.simulate(np.arange(200))["n"].tolist() == list(range(200))


@pytest.mark.parametrize("threshold", np.linspace(0.2, 0.9, 8).round(1))
def test_assignments_read_a_state_that_has_crossed(build, threshold):
    trigger = f"x <= {threshold}"
    model = build(
        m.variables(x=1, seen=0, n=0),
        m.rate("x", "-x"),
        m.event(trigger, seen=f"piecewise(1, {trigger}, -1)"),
        m.event(trigger, delay="1", x="x", n="n + 1"),
    )
    out = model.simulate([9])
    assert (out["seen"], out["n"]) == (1, 1)


def test_a_new_size_keeps_amounts(build):
    model = build(
        m.compartment("V", 2, constant=False),
        *[m.species(name, concentration=1) for name in ("kept", "assigned", "rated")],
        m.rate("rated", "1"),
        m.event("time >= 1", V="4", assigned="5"),
    )
    out = model.simulate([2])
    assert_allclose([out["kept"], out["assigned"], out["[rated]"]], [[2], [10], [2]])


def test_equal_priorities_are_ordered_at_random(build):
    def rival(name):
        return m.event(
            "time >= due", None, "1", persistent=False, due="due + 1", **{name: f"{name}+1"}
        )

    out = build(m.variables(a=0, b=0, c=0, due=1), *map(rival, "abc")).simulate([900])
    counts = np.concatenate([out[name] for name in "abc"])
    assert counts.sum() == 900
    assert_allclose(counts, 300, atol=45)  # Three standard deviations.


def test_a_flag_stays_exact_in_a_stiff_model(build):
    model = build(
        m.variables(x=0, on=0, n=0),
        m.rate("x", "1e7 * (3 * on + sin(time) - x)"),
        m.event("time >= 1", on="1"),
        m.event("on == 1", n="n + 1"),
        m.event("on != 1", n="n + 100"),
    )
    out = model.simulate([5], method="Rodas5P")
    assert (out["on"], out["n"]) == (1, 1)


def reference(events, end):
    """The specification's algorithm, on whole times. Each event is a dict of `EVENT`'s keys."""
    values, last, queue, history = {"a": 0, "b": 1}, [e["initial"] for e in events], [], []

    def new_value(e):
        return (values[e["source"]] + e["step"]) % 5

    def test_triggers(t):
        for i, e in enumerate(events):
            now = t >= e["after"] and values[e["watched"]] <= e["most"]
            if now and not last[i]:
                queue.append((i, t + e["delay"], new_value(e)))
            if not now and not e["persistent"]:
                queue[:] = [entry for entry in queue if entry[0] != i]
            last[i] = now

    for t in range(end + 1):
        test_triggers(t)
        for _ in range(50):
            if not (due := [entry for entry in queue if entry[1] == t]):
                break
            i, _, value = entry = max(due, key=lambda entry: entry[0])
            if len({other[2] for other in due if other[0] == i}) > 1:
                return None  # The order is random.
            queue.remove(entry)
            values[events[i]["target"]] = value if events[i]["early"] else new_value(events[i])
            test_triggers(t)
        else:
            return None  # The cascade does not end.
        history.append(list(values.values()))
    return history


NAME = st.sampled_from("ab")
EVENT = st.fixed_dictionaries(
    dict.fromkeys(["watched", "source", "target"], NAME)
    | dict.fromkeys(["after", "most", "step", "delay"], st.integers(0, 3))
    | dict.fromkeys(["initial", "persistent", "early"], st.booleans())
)


@given(st.lists(EVENT, min_size=2, max_size=5))
def test_cascades_follow_the_specification(tmp_path_factory, events):
    if (expected := reference(events, 8)) is None:
        return
    parts = [
        m.event(
            "time >= {after} && {watched} <= {most}".format(**e),
            str(e["delay"]) if e["delay"] or i % 2 else None,
            str(i),
            e["initial"],
            e["persistent"],
            e["early"],
            **{e["target"]: "rem({source} + {step}, 5)".format(**e)},
        )
        for i, e in enumerate(events)
    ]
    model = m.read(tmp_path_factory.mktemp("events"), m.document(m.variables(a=0, b=1), *parts))
    out = model.simulate(np.arange(9))
    assert np.transpose([out["a"], out["b"]]).tolist() == expected


def test_priorities_are_read_again_after_each_execution(build):
    def append(digit, priority, **more):
        return m.event("time >= 1", None, priority, early=False, x=f"10 * x + {digit}", **more)

    model = build(m.variables(x=0, p=1), append(1, "2"), append(2, "p"), append(3, "9", p="5"))
    assert model.simulate([2])["x"] == 321


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_derivatives_through_a_threshold_and_a_delay(build, mode):
    model = build(
        m.constants(k=1, low=1, lag=1, gain=1),
        m.variables(x=1),
        m.rate("x", "-k * x"),
        m.event("x < low", delay="lag", x="gain * x"),
    )

    def simulated(p):
        return model.simulate([2.5], p)["x"][0]

    def exact(p):
        executed = np.log(p["x"] / p["low"]) / p["k"] + p["lag"]
        return p["gain"] * p["low"] * np.exp(-p["k"] * (2.5 - executed))

    p = {"k": 0.7, "low": 0.8, "lag": 0.6, "gain": 3.0, "x": 2.0}
    fast = rd.jit(rd.grad(simulated, mode=mode))
    for point in (p, p | {"lag": 0.9, "k": 0.8}):
        assert fast(point) == pytest.approx(rd.grad(exact)(point), rel=1e-6)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_overlapping_executions_each_keep_their_value(build, mode):
    model = build(
        m.constants(period=1, lag=4.5),
        m.variables(due=0, inflow=0, total=0),
        m.rate("total", "inflow"),
        m.event("time >= due", initial=False, due="due + period"),
        m.event("due - time > period / 2", delay="lag", initial=False, inflow="time"),
    )

    def total(p):
        return model.simulate([7.0], p)["total"][0]

    def exact(p):  # The inflow is `period` for one period, and then twice that.
        return p["period"] ** 2 + 2 * p["period"] * (7 - 2 * p["period"] - p["lag"])

    p = {"period": 1.0, "lag": 4.4}
    value, gradient = rd.jit(rd.value_and_grad(total, mode=mode))(p)
    assert value == pytest.approx(exact(p))
    assert gradient == pytest.approx(rd.grad(exact)(p))


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_derivatives_through_an_event_on_an_algebraic_variable(build, mode):
    model = build(
        m.constants(top=1),
        m.variables(x=0, z=0),
        m.rate("x", "1"),
        m.algebraic("z + z^3 - x"),
        m.event("z > top", x="x - 2 * z"),
    )
    final = rd.value_and_grad(lambda top: model.simulate([2.625], {"top": top})["z"][0], mode=mode)
    assert_allclose(final(1.0), (0.5, -8 / 7), rtol=1e-6)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_coincident_events_that_commute_do_not_warn(build, mode):
    model = build(
        m.constants(a=1, b=1),
        m.variables(x=0, u=0, v=0),
        m.rate("x", "u + v"),
        m.event("time >= a", u="1"),
        m.event("time >= b", v="2"),
    )
    slopes = rd.grad(lambda p: model.simulate([3], p)["x"][0], mode=mode)({"a": 1.0, "b": 1.0})
    assert slopes == pytest.approx({"a": -1, "b": -2})


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([m.event("time > 1", delay="-1", x="1")], "At t = 1, the event has a delay that is neg"),
        ([m.event("time > 1", priority="0 / x", x="1")], "a priority that is NaN"),
        (
            [m.event("x < 1", initial=False, x="1"), m.event("x > 0", x="0")],
            "keeps setting off others",
        ),
        ([m.event("sin(40 * time) > 0.5", delay="9", x="1")], "over 4 executions waiting"),
    ],
)
def test_faults_of_events_are_errors(build, monkeypatch, events, message):
    monkeypatch.setattr("retrodict.sbml.events.MAX_ENTRIES", 4)
    with pytest.raises(rd.SolveError, match=message):
        build(m.variables(x=0), *events).simulate([2])
