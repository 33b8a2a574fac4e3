"""The Physika language, compiled to Python and differentiated on Retrodict's graph.

Read `program.py` first: `load` takes a file through `frontend` and `compiler`, and `machine.py`
runs the result on `runtime`. All of them share the tree of `syntax.py`.
"""

from .errors import PhysikaError
from .program import Program, load

__all__ = ["PhysikaError", "Program", "load"]
