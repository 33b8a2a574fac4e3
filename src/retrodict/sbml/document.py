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
# Nor have these rules of the specification, which published models often break.
_HARMLESS = {
    *range(10401, 10405),  # Annotations.
    *range(10801, 10806),  # Notes.
    10313,  # A unit that is not defined.
    21121,  # A modifier that a reaction does not list.
    *(*range(10209, 10214), 10217, 21001, 21202),  # A number for a truth value, or the reverse.
}
_ALL_VALIDATORS = libsbml.SBMLDocument().getApplicableValidators()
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


def _models(document: libsbml.SBMLDocument) -> list[libsbml.Model]:
    comp = document.getPlugin("comp")
    return [document.getModel(), *(comp.getListOfModelDefinitions() if comp else ())]


def _outline(document: libsbml.SBMLDocument) -> libsbml.SBMLDocument:
    """A copy whose functions return zero. The validator crashes on one that calls itself."""
    outline = document.clone()
    for model in _models(outline):
        for function in model.getListOfFunctionDefinitions():
            arguments = "".join(f"x{i}, " for i in range(function.getNumArguments()))
            function.setMath(libsbml.parseL3Formula(f"lambda({arguments}0)"))
    return outline


def _check(document: libsbml.SBMLDocument, path: Path, *left_out: int) -> None:
    document.setApplicableValidators(_ALL_VALIDATORS)
    for category in (*_UNCHECKED, *left_out):
        document.setConsistencyChecks(category, False)
    document.checkConsistency()
    _raise_first_error(document, path)


def _validate(outline: libsbml.SBMLDocument, path: Path) -> None:
    """Run libSBML's validator.

    Its general checks search for cycles among formulas, in a time that grows as the cube of their
    number. Translation finds those cycles, so the formulas are erased before these checks.
    """
    _check(outline, path, libsbml.LIBSBML_CAT_GENERAL_CONSISTENCY)
    zero = libsbml.parseL3Formula("0")
    for model in _models(outline):
        laws = [reaction.getKineticLaw() for reaction in model.getListOfReactions()]
        for element in [*model.getListOfRules(), *model.getListOfInitialAssignments(), *laws]:
            if element is not None:
                element.setMath(zero)
    _check(outline, path, libsbml.LIBSBML_CAT_OVERDETERMINED_MODEL)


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
    files, documents = screen(path), {}
    if any(f.has_rate_of for f in files.values()) and any(f.converts_time for f in files.values()):
        raise DataError(  # The flattener would leave the rate in the wrong unit of time.
            f"{path}: `rateOf` together with a timeConversionFactor is not supported."
        )
    # libSBML looks for external models by itself, so it is shown a folder with only what has been
    # screened: the outlines while it validates, and the texts while it flattens.
    externals = {source for file in files.values() for source, _ in file.externals.values()}
    with TemporaryDirectory() as folder:
        for name, file in files.items():
            documents[name] = document = libsbml.readSBMLFromString(file.text)
            document.setLocationURI(f"file:{Path(folder, 'model.xml').as_posix()}")
            _raise_first_error(document, path.parent / name)
            _check_scope(document, path.parent / name)
        outlines = {name: _outline(document) for name, document in documents.items()}
        for name in externals:
            Path(folder, name).write_text(libsbml.writeSBMLToString(outlines[name]), "utf-8")
        for name, outline in reversed(outlines.items()):
            _validate(outline, path.parent / name)
        for name in externals:
            Path(folder, name).write_text(files[name].text, "utf-8")
        if (main := documents[path.name]).isPackageEnabled("comp"):
            _flatten(main, path)
    return FlatDocument(main, path, not externals)
