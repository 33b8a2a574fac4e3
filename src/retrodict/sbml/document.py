"""An SBML document, read, validated and flattened by libSBML."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import libsbml

from ..errors import DataError
from .screening import screen

# Checks that have no bearing on a simulation.
_UNCHECKED = (
    libsbml.LIBSBML_CAT_UNITS_CONSISTENCY,
    libsbml.LIBSBML_CAT_SBO_CONSISTENCY,
    libsbml.LIBSBML_CAT_MODELING_PRACTICE,
)
# Nor have these rules of the specification, which published models often break: those on
# annotations, notes, undefined units, modifiers that a reaction does not list, and numbers that
# stand for a constraint's or a trigger's truth.
_HARMLESS = {*range(10401, 10405), *range(10801, 10806), 10313, 21121, 21001, 21202}
_DECORATIVE = ("layout", "render", "groups")  # Packages.


class FlatDocument(NamedTuple):
    """A valid document whose model has no submodels."""

    sbml: libsbml.SBMLDocument
    path: Path
    has_lines: bool  # Whether all its elements come from that file.


def _raise_first_error(document: libsbml.SBMLDocument, path: Path) -> None:
    errors = [
        error
        for error in map(document.getError, range(document.getNumErrors()))
        if (error.isError() or error.isFatal())
        and error.getErrorId() not in _HARMLESS
        and error.getPackage() not in _DECORATIVE
    ]
    if errors:
        first, others = errors[0], len(errors) - 1
        message = " ".join(first.getMessage().split())
        more = f" There {'is 1 more error' if others == 1 else f'are {others} more errors'}."
        line = f":{first.getLine()}" if first.getLine() else ""
        raise DataError(
            f"{path}{line}: {message:.2000} (libSBML's rule {first.getErrorId()})."
            + more * bool(others)
        )


def _check_scope(document: libsbml.SBMLDocument, path: Path) -> None:
    """Refuse a level, or a package, that gives the model a meaning that is not implemented."""
    if document.getModel() is None:
        raise DataError(f"{path} has no <model>.")
    if document.getLevel() == 1:
        raise DataError(f"{path}: SBML level 1 is not supported. Convert it to level 2 or 3.")
    for i in range(document.getNumPlugins() if document.getLevel() == 3 else 0):
        name = document.getPlugin(i).getPackageName()
        if name not in ("comp", "l3v2extendedmath") and document.getPackageRequired(name):
            raise DataError(f"{path}: the SBML package `{name}` is not supported.")
    fbc = document.getModel().getPlugin("fbc")
    if fbc is not None and fbc.getNumObjectives():
        raise DataError(f"{path}: flux balance analysis (the package `fbc`) is not supported.")


def _validate(document: libsbml.SBMLDocument, path: Path) -> None:
    """Run libSBML's validator.

    Its general checks search for cycles among formulas, in a time that grows as the cube of their
    number or faster. Translation finds those cycles, so these checks get a copy without formulas.
    """
    for category in _UNCHECKED:
        document.setConsistencyChecks(category, False)
    outline = document.clone()
    document.setConsistencyChecks(libsbml.LIBSBML_CAT_GENERAL_CONSISTENCY, False)
    document.checkConsistency()
    _raise_first_error(document, path)

    comp, zero = outline.getPlugin("comp"), libsbml.parseL3Formula("0")
    for model in [outline.getModel(), *(comp.getListOfModelDefinitions() if comp else ())]:
        laws = [reaction.getKineticLaw() for reaction in model.getListOfReactions()]
        for element in [*model.getListOfRules(), *model.getListOfInitialAssignments(), *laws]:
            if element is not None:
                element.setMath(zero)
        for function in model.getListOfFunctionDefinitions():
            function.setMath(libsbml.parseL3Formula("lambda(0)"))
    for category in _UNCHECKED:
        outline.setConsistencyChecks(category, False)
    outline.setConsistencyChecks(libsbml.LIBSBML_CAT_MATHML_CONSISTENCY, False)
    outline.setConsistencyChecks(libsbml.LIBSBML_CAT_OVERDETERMINED_MODEL, False)
    outline.checkConsistency()
    _raise_first_error(outline, path)


def _flatten(document: libsbml.SBMLDocument, path: Path) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    status = document.convert(options)
    _raise_first_error(document, path)
    if status != libsbml.LIBSBML_OPERATION_SUCCESS:
        cause = libsbml.OperationReturnValue_toString(status)
        raise DataError(f"{path}: libSBML cannot flatten the submodels: {cause}")


def read_document(path: Path) -> FlatDocument:
    files = screen(path)
    # libSBML looks for external models by itself, so it is shown only the texts that were screened.
    with TemporaryDirectory() as folder:
        if any(file.externals for file in files.values()):
            for name, file in files.items():
                Path(folder, name).write_text(file.text, "utf-8")
        for name, file in reversed(files.items()):  # The main one comes last.
            document = libsbml.readSBMLFromString(file.text)
            document.setLocationURI(f"file:{Path(folder, 'model.xml').as_posix()}")
            _raise_first_error(document, path.parent / name)
            _check_scope(document, path.parent / name)
            _validate(document, path.parent / name)
        if document.isPackageEnabled("comp"):
            _flatten(document, path)
    return FlatDocument(document, path, len(files) == 1)
