"""Files as they are saved, files that are invalid or too large, and what is not supported."""

import subprocess
import sys

import pytest
import sbml_models as m

import retrodict as rd

DECAY = m.document(*m.DECAY, name="Zerfall à 37 °C")


def with_rule(formula, *parts):
    return m.document(m.variables(x=1, y=None), m.rule("y", formula), *parts)


def nested(count, fanout):
    definitions = [m.element("comp:modelDefinition", m.lists(m.constants(k=1)), id="d0")] + [
        m.element("comp:modelDefinition", m.submodels(*[f"d{i}"] * fanout), id=f"d{i + 1}")
        for i in range(count)
    ]
    return m.composed(m.submodels(f"d{count}"), "".join(definitions))


def doubling(count):
    calls = [m.function(f"f{i + 1}", f"lambda(x, f{i}(f{i}(x)))") for i in range(count)]
    return with_rule(f"f{count}(x)", m.function("f0", "lambda(x, x * x)"), *calls)


@pytest.mark.parametrize(
    ("declared", "encoding", "newline"),
    [("UTF-8", "utf-8-sig", "\r\n"), ("UTF-8", "utf-16", "\n"), ("ISO-8859-1", "latin-1", "\r")],
)
def test_encodings_and_line_ends(tmp_path, declared, encoding, newline):
    text = f'\n<?xml version="1.0" encoding="{declared}"?>\n{DECAY}'
    (tmp_path / "a.xml").write_text(text, encoding, newline=newline)
    model = rd.sbml.load(tmp_path / "a.xml")
    assert model.name == "Zerfall à 37 °C"
    assert model.simulate([0])["A"] == 6


def test_faults_that_change_no_result_are_passed_over(tmp_path):
    text = m.document(*m.DECAY, m.reaction("S", {"B": 1}, {}, "0 * A"), timeUnits="fortnight")
    assert m.read(tmp_path, text).simulate([0])["A"] == 6


ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
SUM = f"<apply><plus/>{'<pi/>' * 1000}</apply>"
LEVEL_1 = """<sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"><model>
<listOfCompartments><compartment name="V"/></listOfCompartments></model></sbml>"""
FAST = m.document(*m.DECAY[:-1], m.reaction("R", {"A": 1}, {}, "k", fast=True))
QUAL = 'xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true"'

REFUSED = {
    "model.xml:1: this is not well-formed XML": "time,A\n0,1\n",
    "not well-formed XML: (no element found|unclosed token)": DECAY[:400],
    "its root is <html>": "<html/>",
    "has no <model>": m.element("sbml", xmlns=m.CORE, level=3, version=2),
    r"model.xml:6: .*'W'.*rule 20601": DECAY.replace('compartment="V"', 'compartment="W"', 1),
    r"model.xml:\d+: .*uses 'z'": with_rule("z"),
    r"model.xml:\d+: .*constant": m.document(m.constants(k=1), m.rate("k", "1")),
    "rule 20904": m.document(m.constants(k=1), m.rate("k", "1"), timeUnits="fortnight").replace(
        "<listOfP", "<notes>plain</notes><listOfP"
    ),
    "'1,5' is not a number": with_rule("<cn>1,5</cn>"),
    "'1.5' is not a number of type 'integer'": with_rule('<cn type="integer">1.5</cn>'),
    "`rateOf` needs an id": with_rule("rateOf(x)").replace("<ci> x </ci>", ""),
    "depends on itself": with_rule("x", m.initially("x", "y")),
    "`f` calls itself": with_rule("f(x)", m.function("f", "lambda(x, f(x))")),
    "DOCTYPE": f'<!DOCTYPE sbml [<!ENTITY e0 "x">{ENTITIES}]>' + m.document(name="&e12;"),
    "nested over 1,000 deep": with_rule("<apply><sin/>" * 50_000 + "<pi/>" + "</apply>" * 50_000),
    "chains over 10,000 terms": with_rule(f"<apply><plus/>{'<pi/>' * 50_000}</apply>"),
    "over 200,000 elements": with_rule(f"<apply><plus/>{SUM * 201}</apply>"),
    "over 2,000 events": m.document(m.variables(x=0), *[m.event("true", x="1")] * 2001),
    "over 200,000 terms": doubling(30),
    "over 1,000 submodels": nested(20, 10),
    "contains itself": m.composed(m.submodels("e"), externals=m.external("e", "model.xml")),
    "'gone.xml' is missing": m.composed(m.submodels("e"), externals=m.external("e", "gone.xml")),
    "`rateOf` together with a timeConversionFactor": m.composed(
        m.lists(m.constants(slow=2)) + m.submodels("part", comp_timeConversionFactor="slow"),
        m.element(
            "comp:modelDefinition",
            m.lists(m.variables(x=0, y=0), m.rule("y", "rateOf(x)")),
            id="part",
        ),
    ),
    "level 1 version 2 is not supported": LEVEL_1,
    "package `qual`": m.document().replace("<sbml", f"<sbml {QUAL}"),
    r"model.xml:\d+: in the assignmentRule y, `delay\(\)`": with_rule("delay(x, 1)"),
    'reaction R, fast="true"': FAST.replace("version2", "version1").replace('n="2">', 'n="1">', 1),
    "no kinetic law": m.document(*m.DECAY, m.reaction("S", {"A": 1}, {}, None)),
    "for equality": m.document(*m.DECAY, m.event("A == 1", B="0")),
    "algebraic rules must determine": m.document(m.variables(x=1, y=2), m.algebraic("x - y")),
    "through a rule": m.document(
        m.compartment("V", 1, constant=False),
        m.species("A", amount=1),
        m.variables(p=1),
        m.rule("V", "p"),
        m.rate("A", "1"),
        m.event("time > 1", p="2"),
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_is_refused_with_its_cause(tmp_path, message):
    with pytest.raises(rd.DataError, match=message):
        m.read(tmp_path, REFUSED[message])


@pytest.mark.parametrize(
    "source", ["../other.xml", "{}/other.xml", "file:{}/other.xml", "link.xml"]
)
def test_external_models_come_only_from_the_models_folder(tmp_path, source):
    (tmp_path / "other.xml").write_text(DECAY, "utf-8")
    (folder := tmp_path / "inner").mkdir()
    (folder / "link.xml").symlink_to(tmp_path / "other.xml")
    text = m.composed(m.submodels("e"), externals=m.external("e", source.format(tmp_path)))
    with pytest.raises(rd.DataError, match="not a file in this model's folder"):
        m.read(folder, text)


def test_an_external_model_is_screened_and_validated_too(tmp_path):
    text = m.composed(m.submodels("e"), externals=m.external("e", "other.xml"))
    for content, message in [(REFUSED["DOCTYPE"], "DOCTYPE"), (with_rule("z"), "uses 'z'")]:
        (tmp_path / "other.xml").write_text(content)
        with pytest.raises(rd.DataError, match=rf"other.xml:\d+: .*{message}"):
            m.read(tmp_path, text)


def test_a_replacement_of_the_wrong_kind_does_not_end_the_process(tmp_path):
    def replacing(reference):
        replaced = m.element("comp:listOfReplacedElements", reference)
        main = m.element("compartment", replaced, id="W", size=4, constant=True)
        parts = m.element("comp:modelDefinition", m.lists(*m.DECAY), id="decay")
        parts += m.element("comp:modelDefinition", m.submodels("decay"), id="middle")
        return m.composed(m.lists(("Compartments", main)) + m.submodels("middle"), parts)

    def reference(inner):
        return m.element("comp:replacedElement", inner, comp_submodelRef="s0", comp_idRef="s0")

    model = m.read(tmp_path, replacing(reference(m.element("comp:sBaseRef", comp_idRef="V"))))
    assert model.simulate([0])["s0__s0__A"] == 12
    with pytest.raises(rd.DataError, match=r"model\.xml"):
        m.read(tmp_path, replacing(reference("")))


def test_formulas_at_the_limits_are_read(tmp_path):
    deep = "<apply><abs/>" * 990 + "<ci>x</ci>" + "</apply>" * 990
    wide = f"<apply><plus/>{'<ci>x</ci>' * 2000}{deep}</apply>"
    assert m.read(tmp_path, with_rule(wide)).simulate([0])["y"] == 2001


def test_a_missing_file(tmp_path):
    with pytest.raises(rd.DataError, match=r"Cannot read .*none\.xml"):
        rd.sbml.load(tmp_path / "none.xml")


def test_libsbml_is_needed_only_to_load():
    script = (
        "import sys, retrodict as rd; rd.sbml; assert 'libsbml' not in sys.modules;"
        "sys.modules['libsbml'] = None; rd.sbml.load('model.xml')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith('Run `pip install "retrodict[petab]"`.\n')
