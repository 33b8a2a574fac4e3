"""What programs build on a model: parameters, states, observables, derivatives and fits."""

import pickle

import libsbml
import numpy as np
import pytest
import sbml_models as m
from numpy.testing import assert_allclose

import retrodict as rd
from retrodict.graph.graph import Graph
from retrodict.integrate.model.system import system

T = np.array([2, 0, 0.5, 2])


@pytest.fixture
def decay(build):
    return build(*m.DECAY)


@pytest.mark.parametrize(
    ("parameters", "a", "b"),
    [({"A": 1}, 1, 0), ({"[A]": 1}, 2, 0), ({"V": 5}, 15, 0), ({"V": 5, "A": 1, "[B]": 1}, 1, 5)],
)
def test_initial_values_and_sizes_by_id(decay, parameters, a, b):
    out = decay.simulate(T, parameters)
    assert_allclose(out["A"], a * np.exp(-T / 2), 1e-7)
    assert out["B"][1] == b


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_derivatives_by_a_parameter_a_start_a_size_and_the_times(decay, mode):
    def simulated(p, t):
        return decay.simulate(t, p)["B"]

    def exact(p, t):
        return 2 * p["V"] * p["[A]"] * (1 - np.exp(-p["k"] * t))

    arguments = {"k": 0.3, "[A]": 1.5, "V": 4.0}, np.array([2, 0.5])
    got, expected = (rd.jacobian(f, (0, 1), mode=mode)(*arguments) for f in (simulated, exact))
    assert_allclose(list(got[0].values()), list(expected[0].values()), 1e-7)
    assert_allclose(got[1], expected[1], 1e-6)


def test_one_kernel_serves_all_conditions(build):
    model = build(*m.DECAY, m.constants(dose=1), m.event("time >= 1", A="A + dose"))
    model.simulate(T)
    compiled = system.cache_info().misses
    for condition in ({"k": 0}, {"dose": 0, "V": 1}, {"[A]": 0}, {"V": 3, "k": 3, "dose": 3}):
        model.simulate(T, condition)
    assert system.cache_info().misses == compiled


def test_a_trace_is_replayed_for_other_values(build, monkeypatch):
    model = build(*m.DECAY, m.event("A < 1", A="3"))
    fast = rd.jit(lambda p: model.simulate(T, p)["[A]"])
    fast({"k": 0.5, "V": 2.0})
    monkeypatch.setattr("retrodict.sbml.integration.solve_ivp", None)
    assert_allclose(fast({"k": 0.0, "V": 1.0}), 3)
    assert_allclose(fast({"k": 0.7, "V": 1.0})[0], 9 * np.exp(-1.4), 1e-7)


def test_the_operations_traced_do_not_grow_with_the_network(build, monkeypatch):
    def operations(n):
        parts = [m.compartment("V", 1), m.constants(k=1)]
        for i in range(n):
            sides = {f"S{i}": 1, f"S{(i + 1) % n}": 1}, {f"S{(i + 2) % n}": 2}
            parts += [m.species(f"S{i}", amount=i)]
            parts += [m.reaction(f"R{i}", *sides, f"k * S{i} * S{(i + 1) % n}")]
        model, blocks = build(*parts), []
        state = model.initial_state()
        with monkeypatch.context() as patch:
            allocate = Graph._allocate
            patch.setattr(Graph, "_allocate", lambda *a: blocks.append(1) or allocate(*a))
            rd.jit(lambda y: model.rates(0.0, y, state.constants))(state.y)
        return len(blocks)

    assert operations(200) == operations(10)


def test_a_fit_through_an_event(build):
    model = build(*m.DECAY, m.constants(dose=1), m.event("time >= 2.2", A="A + dose"))
    t = np.linspace(0.5, 5, 10)
    measured = 3 * np.exp(-0.8 * t) + 2 * (t > 2.2) * np.exp(-0.8 * (t - 2.2))

    def curve(t, k=0.5, dose=1.0):
        return model.simulate(t, {"k": k, "dose": dose})["[A]"]

    assert rd.fit(curve, {"t": t, "y": measured}).params == pytest.approx({"k": 0.8, "dose": 2})


def test_going_on_from_a_state_keeps_triggers_and_pending_events(build):
    model = build(
        m.variables(x=0, n=0),
        m.rate("x", "1"),
        m.event("x > 1", delay="2", early=False, n="n + 1"),
        m.event("true", initial=False, n="10"),
    )
    halfway = model.advance(model.initial_state(), [2]).at(-1)
    assert_allclose(model.values(model.advance(halfway, [2.5, 4]))["n"], [10, 11])
    lowered = model.assign(halfway, {"x": 0.5})
    assert_allclose(model.values(model.advance(lowered, [4, 5]))["n"], [11, 12])


def test_pre_equilibration_from_the_right_hand_side(build):
    model = build(*m.DECAY, m.constants(feed=4), m.reaction("F", {"B": 1}, {"A": 1}, "feed"))
    assert model.variables == ("[A]", "[B]")

    def after_a_change(feed):
        rest = model.initial_state({"feed": feed})

        def rates(y):
            return model.rates(0.0, y, rest.constants)

        a = rest.y[0] - rates(rest.y)[0] / rd.jacobian(rates)(rest.y)[0, 0]
        changed = model.assign(rest._replace(y=np.array([a, 0])), {"feed": 0, "V": 4})
        return model.values(model.advance(changed, [2]))["[A]"][0]

    assert_allclose(rd.value_and_grad(after_a_change)(3.0), np.array([1.5, 0.5]) / np.e, 1e-7)


def test_observables_from_libsbml_and_from_sympy(decay):
    sympy = pytest.importorskip("sympy")
    A, R, time, scale = sympy.symbols("A R time scale")
    formulas = [
        libsbml.parseL3Formula("scale * ln(A) / R + piecewise(time, time < 1, -1)"),
        scale * sympy.log(A) / R + sympy.Piecewise((time, time < 1), (-1, True)),
    ]
    observe, a = decay.observables(formulas, ["scale"]), 3 * np.exp(-T / 2)

    def observed(scale):
        return observe(decay.advance(decay.initial_state(), T), {"scale": scale})

    assert_allclose(observed(T), [T * np.log(a) / a + np.where(T < 1, T, -1)] * 2, 1e-6)
    assert_allclose(rd.jacobian(observed)(2.0), [np.log(a) / a] * 2, 1e-6)
    more = [sympy.Max(A, 4) + sympy.sign(-A), sympy.log(A, 3, evaluate=False), sympy.acot(A)]
    assert_allclose(decay.observables(more)(decay.initial_state()), [3, 1, np.arctan(1 / 3)])
    for formula, message in [
        (scale, "'scale' is neither"),
        (sympy.erf(A), "`erf`"),
        ("A", "parse"),
    ]:
        with pytest.raises(rd.DataError, match=message):
            decay.observables([formula])


def test_a_model_can_be_pickled(build):
    model = build(*m.DECAY, m.event("A < 2", A="3"))
    assert_allclose(pickle.loads(pickle.dumps(model)).simulate(T)["B"], model.simulate(T)["B"])


def test_options_reach_the_solver(build):
    model = build(*m.DECAY, m.event("time >= 5", A="3"))
    assert model.simulate([1], method="Euler", dt=0.5)["[A]"] == pytest.approx(3 * 0.75**2)
    assert model.simulate([1], atol=[1e-9, 1e-12])["[A]"] == pytest.approx(3 * np.exp(-0.5))


def test_a_missing_value_is_named_only_if_it_is_needed(build):
    model = build(m.constants(k=None, unused=None), m.variables(x=0), m.rate("x", "k"))
    with pytest.raises(rd.DataError, match=r"no value for k\."):
        model.simulate([1])
    assert model.simulate([1], {"k": 2})["x"] == pytest.approx(2)


def test_a_failed_solve_is_an_error_that_names_the_states(build):
    with pytest.raises(rd.SolveError, match=r"failed at t = 1.*blows up.*are x\."):
        build(m.variables(x=1), m.rate("x", "x^2")).simulate([2])


@pytest.mark.parametrize(
    ("times", "parameters", "options", "message"),
    [
        ([1], {"kk": 1}, {}, "no id 'kk'"),
        ([1], {"R": 1}, {}, "R cannot be set"),
        ([1], {"A": 1, "[A]": 1}, {}, "one species"),
        ([1], {"k": "fast"}, {}, "k must be one real number"),
        ([1], {"k": [1, 2]}, {}, "k must be one real number"),
        ([1], [0.5], {}, "must be a dict"),
        ([-1], {}, {}, "not before the start"),
        ([np.nan], {}, {}, "finite"),
        ([], {}, {}, "one or more"),
        ("soon", {}, {}, "must be numbers"),
        ([1], {}, {"t_eval": [1]}, "no option t_eval"),
    ],
)
def test_bad_arguments(decay, times, parameters, options, message):
    with pytest.raises(rd.DataError, match=message):
        decay.simulate(times, parameters, **options)
