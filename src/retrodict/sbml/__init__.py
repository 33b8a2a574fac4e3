"""Models in SBML, the Systems Biology Markup Language (Hucka et al. 2019), as traced models.

Read `model.py` first. A file passes through `screening.py` (limits of size), `document.py`
(libSBML's reader, validator and flattener) and `translation.py` (SBML's semantics), and becomes the
`equations.py` of a model. Their mathematics is read by `mathml.py` into the data of `formulas.py`,
which `evaluator.py` computes. `triggers.py` and `events.py` pose SBML's events to the solver.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from ..errors import Error
from .model import Observables, SbmlModel, SbmlState

__all__ = ["Observables", "SbmlModel", "SbmlState", "load"]


def load(path: str | os.PathLike[str]) -> SbmlModel:
    """Read a model in SBML, level 2 or 3. Nothing in the file is run as Python.

    Raises:
        DataError: If the file is invalid, or has a construct that cannot be simulated.
    """
    if find_spec("libsbml") is None:
        raise Error(
            "Reading SBML needs python-libsbml, which is not installed. Run "
            '`pip install "retrodict[petab]"`.'
        )
    from .document import read_document
    from .translation import translate

    return SbmlModel(translate(read_document(Path(path).expanduser())))
