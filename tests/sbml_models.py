"""Small SBML files, written from infix formulas."""

import libsbml

import retrodict as rd

CORE = "http://www.sbml.org/sbml/level3/version2/core"
COMP = "http://www.sbml.org/sbml/level3/version1/comp/version1"


def math(formula):
    if formula.startswith("<"):
        return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{formula}</math>'
    tree = libsbml.parseL3Formula(formula)
    assert tree is not None, libsbml.getLastParseL3Error()
    return libsbml.writeMathMLToString(tree).partition("?>")[2]


def element(tag, content="", **attributes):
    texts = {k: str(v).lower() if isinstance(v, bool) else v for k, v in attributes.items()}
    pairs = "".join(f' {k.replace("_", ":")}="{v}"' for k, v in texts.items() if v is not None)
    return f"<{tag}{pairs}>{content}</{tag}>\n"


def function(name, formula):
    return "FunctionDefinitions", element("functionDefinition", math(formula), id=name)


def compartment(name, size, constant=True, **more):
    return "Compartments", element("compartment", id=name, size=size, constant=constant, **more)


def species(name, inside="V", amount=None, concentration=None, **more):
    flags = {"hasOnlySubstanceUnits": False, "boundaryCondition": False, "constant": False} | more
    initial = {"initialAmount": amount, "initialConcentration": concentration}
    return "Species", element("species", id=name, compartment=inside, **initial, **flags)


def constants(**values):
    parts = [element("parameter", id=k, value=v, constant=True) for k, v in values.items()]
    return "Parameters", "".join(parts)


def variables(**values):
    parts = [element("parameter", id=k, value=v, constant=False) for k, v in values.items()]
    return "Parameters", "".join(parts)


def initially(name, formula):
    return "InitialAssignments", element("initialAssignment", math(formula), symbol=name)


def rule(name, formula):
    return "Rules", element("assignmentRule", math(formula), variable=name)


def rate(name, formula):
    return "Rules", element("rateRule", math(formula), variable=name)


def algebraic(formula):
    return "Rules", element("algebraicRule", math(formula))


def constraint(formula):
    return "Constraints", element("constraint", math(formula))


def reaction(name, reactants, products, law, local=None, **more):
    """Each side maps a species to its stoichiometry, or to the id that stands for that."""

    def side(tag, references):
        parts = [
            element("speciesReference", species=k, constant=False, id=v)
            if isinstance(v, str)
            else element("speciesReference", species=k, constant=True, stoichiometry=v)
            for k, v in references.items()
        ]
        return element(tag, "".join(parts)) if parts else ""

    values = "".join(element("localParameter", id=k, value=v) for k, v in (local or {}).items())
    values = values and element("listOfLocalParameters", values)
    content = side("listOfReactants", reactants) + side("listOfProducts", products)
    content += element("kineticLaw", math(law) + values) if law else ""
    return "Reactions", element("reaction", content, id=name, reversible=False, **more)


def event(
    trigger, delay=None, priority=None, initial=True, persistent=True, early=True, **assignments
):
    content = element("trigger", math(trigger), initialValue=initial, persistent=persistent)
    content += element("delay", math(delay)) if delay else ""
    content += element("priority", math(priority)) if priority else ""
    parts = [element("eventAssignment", math(v), variable=k) for k, v in assignments.items()]
    content += element("listOfEventAssignments", "".join(parts))
    return "Events", element("event", content, useValuesFromTriggerTime=early)


def lists(*parts):
    grouped = {}
    for kind, text in parts:
        grouped[kind] = grouped.get(kind, "") + text
    return "".join(element(f"listOf{kind}", f"\n{text}") for kind, text in grouped.items())


def document(*parts, **attributes):
    model = element("model", lists(*parts), id="test", **attributes)
    return element("sbml", f"\n{model}", xmlns=CORE, level=3, version=2)


def composed(body, definitions="", externals=""):
    """A document of the package `comp`."""
    content = element("model", body, id="main")
    content += definitions and element("comp:listOfModelDefinitions", definitions)
    content += externals and element("comp:listOfExternalModelDefinitions", externals)
    package = {"xmlns_comp": COMP, "comp_required": True}
    return element("sbml", content, xmlns=CORE, level=3, version=2, **package)


def submodels(*references, **more):
    parts = [
        element("comp:submodel", comp_id=f"s{i}", comp_modelRef=name, **more)
        for i, name in enumerate(references)
    ]
    return element("comp:listOfSubmodels", "".join(parts))


def external(name, source):
    return element("comp:externalModelDefinition", comp_id=name, comp_source=source)


def read(folder, text):
    (path := folder / "model.xml").write_text(text, "utf-8")
    return rd.sbml.load(path)


DECAY = (
    compartment("V", 2),
    species("A", concentration=3),
    species("B", amount=0),
    constants(k=0.5),
    reaction("R", {"A": 1}, {"B": 2}, "V * k * A"),
)
