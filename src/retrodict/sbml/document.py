"""An SBML document, read, validated and flattened by libSBML."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import libsbml

from ..errors import DataError
from .screening import screen

# Checks that have no bearing on a simulation, and one that translation makes and that can crash.
_UNCHECKED = (
    libsbml.LIBSBML_CAT_UNITS_CONSISTENCY,
    libsbml.LIBSBML_CAT_SBO_CONSISTENCY,
    libsbml.LIBSBML_CAT_MODELING_PRACTICE,
    libsbml.LIBSBML_CAT_OVERDETERMINED_MODEL,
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
    """Refuse a package that gives the model a meaning that is not implemented."""
    if document.getModel() is None:
        raise DataError(f"{path} has no <model>.")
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
    document.getErrorLog().clearLog()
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
    # The validator stops after the first kind of check that finds an error, even a harmless one.
    done = libsbml.LIBSBML_CAT_IDENTIFIER_CONSISTENCY, libsbml.LIBSBML_CAT_MATHML_CONSISTENCY
    _check(outline, path, *done)


def _flatten(document: libsbml.SBMLDocument, path: Path) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    status = document.convert(options)
    _raise_first_error(document, path)
    if status != libsbml.LIBSBML_OPERATION_SUCCESS:
        cause = libsbml.OperationReturnValue_toString(status)
        raise DataError(f"{path}: libSBML cannot flatten the submodels: {cause}")


def print_fault(path: str) -> None:
    """What the process that `_rehearse` starts does."""
    try:
        read_document(Path(path), rehearse=False)
    except DataError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))


def _rehearse(path: Path) -> None:
    """Read a file in another process first, since libSBML may crash on a faulty reference."""
    script = f"import sys, {__name__} as document; document.print_fault(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, path],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if done.stdout or done.returncode:
        raise DataError(
            done.stdout.decode()
            or f"{path}: libSBML crashes on its submodels. Check that each replacement, deletion "
            "and port refers to an element of the right kind."
        )


def read_document(path: Path, rehearse: bool = True) -> FlatDocument:
    files, documents = screen(path), {}
    if rehearse and any(file.has_references for file in files.values()):
        _rehearse(path)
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
