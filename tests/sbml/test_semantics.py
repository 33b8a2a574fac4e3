"""Species, reactions, rules and mathematics, against closed forms."""

import math

import numpy as np
import pytest
import sbml_models as m
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import retrodict as rd

T = np.array([0, 0.5, 2])


def check(out, **expected):
    """`c_S` stands for "[S]"."""
    for name, value in expected.items():
        key = f"[{name[2:]}]" if name.startswith("c_") else name
        assert out[key].shape == T.shape
        assert_allclose(out[key], value, rtol=1e-7, atol=1e-9, err_msg=key)


def test_every_id_is_in_the_result(build):
    out, left = build(*m.DECAY).simulate(T), np.exp(-T / 2)
    assert list(out) == ["A", "[A]", "B", "[B]", "V", "k", "R"]
    check(out, A=6 * left, c_A=3 * left, B=12 - 12 * left, c_B=6 - 6 * left, V=2, k=0.5, R=3 * left)


def test_substance_units_boundary_species_and_local_parameters(build):
    model = build(
        m.compartment("V", 4),
        m.species("A", concentration=2, hasOnlySubstanceUnits=True),
        m.species("E", amount=2, boundaryCondition=True),
        m.constants(k=100),
        m.reaction("R", {"A": 1, "E": 1}, {}, "k * A * E", local={"k": 3}),
    )
    check(model.simulate(T), A=8 * np.exp(-1.5 * T), E=2, k=100)
    check(model.simulate(T, {"R.k": 1}), A=8 * np.exp(-0.5 * T))


def test_conversion_factors_of_the_model_and_of_a_species(build):
    model = build(
        m.compartment("V", 2),
        m.species("A", amount=0),
        m.species("B", amount=0, conversionFactor="own"),
        m.constants(common=3, own=5),
        m.reaction("R", {}, {"A": 1, "B": 2}, "1"),
        conversionFactor="common",
    )
    check(model.simulate(T), A=3 * T, B=10 * T)


def test_a_growing_compartment_dilutes_all_but_ruled_concentrations(build):
    model = build(
        m.compartment("V", 2, constant=False),
        m.species("made", concentration=1),
        m.species("fixed", concentration=1, constant=True),
        m.species("rated", concentration=1),
        m.species("ruled"),
        m.variables(a=None, b=None, c=None),
        m.rate("V", "1"),
        m.rate("rated", "3"),
        m.rule("ruled", "time"),
        m.rule("a", "rateOf(made)"),
        m.rule("b", "rateOf(fixed)"),
        m.rule("c", "rateOf(rated)"),
        m.reaction("R", {}, {"made": 1}, "4"),
    )
    V = 2 + T
    check(
        model.simulate(T),
        c_made=(2 + 4 * T) / V,
        c_fixed=2 / V,
        rated=(1 + 3 * T) * V,
        ruled=T * V,
        a=6 / V**2,
        b=-2 / V**2,
        c=3,
    )


def test_stoichiometries_that_are_assigned_or_vary(build):
    model = build(
        m.compartment("V", 1),
        m.species("A", amount=0),
        m.species("B", amount=0),
        m.initially("a", "3"),
        m.rule("b", "time"),
        m.reaction("R", {"A": "a"}, {"B": "b"}, "2"),
    )
    check(model.simulate(T), A=-6 * T, B=T**2, a=3, b=T)


def test_initial_assignments_and_rules_in_any_order(build):
    model = build(
        m.compartment("V", None),
        m.species("A", amount=100),
        m.constants(p=None, q=2),
        m.variables(r=-1, s=None),
        m.initially("A", "r + R"),
        m.initially("V", "p"),
        m.initially("p", "s + 1"),
        m.rule("r", "s * p"),
        m.rule("s", "q + time"),
        m.reaction("R", {}, {"A": 1}, "q"),
    )
    check(model.simulate(T), V=3, r=3 * (2 + T), A=24 + 2 * T)
    check(model.simulate(T, {"q": 1}), V=2, A=6 + T)
    check(model.simulate(T, {"p": 1}), V=1, A=4 + 2 * T)


def test_a_long_chain_of_rules(build):
    names = [f"p{i}" for i in range(1500)]
    rules = [m.rule(a, f"{b} + 1") for a, b in zip(names, [*names[1:], "time"], strict=True)]
    check(build(m.variables(**dict.fromkeys(names)), *rules).simulate(T), p0=1500 + T)


def test_algebraic_rules_hold_in_initial_assignments_too(build):
    model = build(
        m.constants(total=2, start=None),
        m.variables(x=0, z=5, w=None),
        m.initially("start", "10 * z"),
        m.rate("x", "3 * z^2 + 1"),
        m.rule("w", "z^3 + z"),
        m.algebraic("w - x - total"),
    )
    check(model.simulate(T), z=1 + T, start=10)
    slope = rd.grad(lambda total: model.simulate([1], {"total": total})["start"][0])(2.0)
    assert slope == pytest.approx(10 / 4)


def test_level_2_has_defaults_and_stoichiometry_math(tmp_path):
    third = '<cn type="rational">1<sep/>3</cn>'
    text = f"""<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
    <listOfCompartments><compartment id="V" spatialDimensions="0"/></listOfCompartments>
    <listOfSpecies><species id="A" compartment="V" initialAmount="1"/>
    <species id="B" compartment="V" initialAmount="0"/>
    <species id="C" compartment="V" initialAmount="0"/></listOfSpecies>
    <listOfReactions><reaction id="R">
    <listOfReactants><speciesReference species="A"/></listOfReactants><listOfProducts>
    <speciesReference species="B"><stoichiometryMath>{m.math("1 / A")}</stoichiometryMath>
    </speciesReference>
    <speciesReference species="C"><stoichiometryMath>{m.math(third)}</stoichiometryMath>
    </speciesReference></listOfProducts>
    <kineticLaw>{m.math("k * A")}<listOfParameters><parameter id="k" value="2"/></listOfParameters>
    </kineticLaw></reaction></listOfReactions></model></sbml>"""
    check(m.read(tmp_path, text).simulate(T), A=np.exp(-2 * T), B=2 * T, C=(1 - np.exp(-2 * T)) / 3)


FORMULAS = {
    "sec(x) + csc(x) + cot(x)": 1 / math.cos(0.4) + 1 / math.sin(0.4) + 1 / math.tan(0.4),
    "sech(x) + csch(x) + coth(x)": 1 / math.cosh(0.4) + 1 / math.sinh(0.4) + 1 / math.tanh(0.4),
    "arcsec(1 / x) + 2 * arccsc(1 / x) + 3 * arccot(-x)": (
        math.acos(0.4) + 2 * math.asin(0.4) - 3 * math.atan(2.5)
    ),
    "arcsech(x) + 2 * arccsch(x) + 3 * arccoth(1 / x)": (
        math.acosh(2.5) + 2 * math.asinh(2.5) + 3 * math.atanh(0.4)
    ),
    "log(x) + 2 * ln(x) + 3 * log(2, x)": math.log10(0.4) + 2 * math.log(0.4) + 3 * math.log2(0.4),
    "root(3, x) + sqrt(x) + x^-2 + 2^x": 0.4 ** (1 / 3) + 0.4**0.5 + 6.25 + 2**0.4,
    "factorial(10 * x) + ceil(-3 * x) + floor(-3 * x) + abs(-x)": 24 - 1 - 2 + 0.4,
    "quotient(-7, 5 * x) + 10 * rem(-7, 5 * x)": -3 - 10,
    "max(x, 3, 1) + min(2, x, 1) + max(x)": 3.8,
    "piecewise(1, x > 1, 2, x > 0, 3, true, 4)": 2,
    "piecewise(ln(-x), x > 1, 4)": 4,
    "(0 < x < 1) + 2 * (0 < x < 0.1) + 4 * (x != 1) + 8 * (x >= 0.4)": 13,
    "xor(true, x, true) + 2 * implies(x > 1, false) + 4 * and(x) + 8 * or(!x, false)": 7,
    "plus() + times() + and() + or() + x": 2.4,
    "avogadro / 1e23 + pi + exponentiale": 6.02214179 + math.pi + math.e,
}


def test_mathematics_gives_the_same_in_results_and_in_rates(build):
    parts = [m.constants(x=0.4)]
    for i, formula in enumerate(FORMULAS):
        parts += [m.variables(**{f"f{i}": None, f"y{i}": 0}), m.rule(f"f{i}", formula)]
        parts += [m.rate(f"y{i}", f"f{i}")]
    out = build(*parts).simulate([1])
    for i, (formula, expected) in enumerate(FORMULAS.items()):
        assert_allclose([out[f"f{i}"], out[f"y{i}"]], expected, rtol=1e-12, err_msg=formula)


def test_functions_do_not_capture_names(build):
    url = "http://www.sbml.org/sbml/symbols/avogadro"
    labelled_x = f'<csymbol encoding="text" definitionURL="{url}">x</csymbol>'
    body = f"<apply><divide/>{labelled_x}<ci>x</ci></apply>"
    model = build(
        m.function("outer", "lambda(y, x, inner(x, y) * y)"),
        m.function("inner", "lambda(x, y, x - y)"),
        m.function("per", f"<lambda><bvar><ci>x</ci></bvar>{body}</lambda>"),
        m.function("slope", "lambda(x, 2 * rateOf(x))"),
        m.variables(x=2, y=7, a=None, b=None, c=None),
        m.rate("y", "0.5"),
        m.rule("a", "outer(x, y)"),
        m.rule("b", "per(x)"),
        m.rule("c", "slope(y)"),
    )
    check(model.simulate(T), a=10 + T, b=6.02214179e23 / 2, c=1)


def test_a_constraint_that_fails_warns(build):
    model = build(*m.DECAY, m.constraint("A > 2"))
    model.simulate([0.5])
    with pytest.warns(UserWarning, match="A > 2 fails at t = 1,"):
        model.simulate([0.5, 2, 1])


def test_submodels_from_a_definition_and_from_a_file(tmp_path):
    (tmp_path / "decay.xml").write_text(m.document(*m.DECAY))
    clock = m.lists(m.variables(x=0), m.rate("x", "time"))
    text = m.composed(
        m.lists(m.constants(slow=2))
        + m.submodels("clock", "decay", comp_timeConversionFactor="slow"),
        m.element("comp:modelDefinition", clock, id="clock"),
        m.external("decay", "decay.xml"),
    )
    check(m.read(tmp_path, text).simulate(T), s0__x=T**2 / 8, s1__A=6 * np.exp(-T / 4))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3)), max_size=8))
def test_a_linear_network_follows_its_matrix_exponential(tmp_path_factory, reactions):
    from scipy.linalg import expm

    sizes, matrix, parts = [1, 2, 0.5, 4], np.zeros((4, 4)), []
    for i, size in enumerate(sizes):
        parts += [m.compartment(f"V{i}", size), m.species(f"S{i}", f"V{i}", amount=1 + i)]
    for j, (a, b, n) in enumerate(reactions):
        parts += [m.reaction(f"R{j}", {f"S{a}": 1}, {f"S{b}": n}, f"0.1 * S{a}")]
        matrix[a, a] -= 0.1 / sizes[a]
        matrix[b, a] += 0.1 * n / sizes[a]
    out = m.read(tmp_path_factory.mktemp("network"), m.document(*parts)).simulate([2])
    assert_allclose([out[f"S{i}"][0] for i in range(4)], expm(2 * matrix) @ [1, 2, 3, 4], 1e-7)
