"""The SBML Test Suite's semantic cases: how many are simulated, refused and wrong."""

import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import retrodict as rd

from ..report import Listing

VERDICTS = SIMULATED, REFUSED, WRONG = "Simulated", "Refused", "Wrong"


def fields(path: Path) -> dict[str, list[str]]:
    """The lines of the form `name: a, b` in a file."""
    lines = re.findall(r"^(\w+):(.*)$", path.read_text("utf-8", "replace"), re.MULTILINE)
    return {name: text.replace(",", " ").split() for name, text in lines}


def constructs(case: Path) -> set[str]:
    """A case's tags, from the suite's description of its model or from an extract of that."""
    found = fields(next(iter([*case.glob("*-model.m"), *case.glob("tags.txt")])))
    return {*found["componentTags"], *found["testTags"]}


def judge(case: Path, file: Path) -> tuple[str, str]:
    """A verdict on one of a case's files, and its cause. A failure after loading is wrong."""
    try:
        model = rd.sbml.load(file)
    except rd.DataError as error:
        return REFUSED, str(error)
    settings = fields(case / f"{case.name}-settings.txt")
    expected = np.loadtxt(case / f"{case.name}-results.csv", delimiter=",", skiprows=1, ndmin=2)
    try:
        start, duration, steps, absolute, relative = (
            float(settings[name][0])
            for name in ("start", "duration", "steps", "absolute", "relative")
        )
        with warnings.catch_warnings(action="error"):
            out = model.simulate(np.linspace(start, start + duration, int(steps) + 1))
        for name, column in zip(settings["variables"], expected.T[1:], strict=True):
            in_units = f"[{name}]" if name in settings["concentration"] else name
            values = out.get(in_units, out[name])
            if not (close := np.isclose(values, column, relative, absolute, equal_nan=True)).all():
                row = np.argmin(close)
                return (
                    WRONG,
                    f"{name} is {values[row]:g} at t = {expected[row, 0]:g}, not {column[row]:g}",
                )
    except Exception as error:
        return WRONG, repr(error)
    return SIMULATED, ""


def run(sbml_suite: Path | None = None) -> Iterator[Listing]:
    if sbml_suite is None:
        print("Skipping sbml_suite, which needs --sbml-suite DIR", file=sys.stderr)
        return
    counts, wrong = defaultdict(Counter), []
    for case in sorted(path for path in sbml_suite.iterdir() if path.name.isdecimal()):
        verdict, cause = judge(case, max(case.glob(f"{case.name}-sbml-l*.xml")))
        for construct in ("All cases", *constructs(case)):
            counts[construct][verdict] += 1
        wrong += [(case.name, cause)] if verdict == WRONG else []
    rows = [
        (construct, *[str(count[verdict]) for verdict in VERDICTS])
        for construct, count in sorted(counts.items(), key=lambda item: -item[1].total())
    ]
    caption = "Each case in its newest level, at default settings, within the case's tolerances."
    yield Listing("The SBML Test Suite", caption, ("Construct", *VERDICTS), rows, range(1, 4))
    if wrong:
        yield Listing("Wrong cases", "The first fault of each.", ("Case", "Fault"), wrong)
