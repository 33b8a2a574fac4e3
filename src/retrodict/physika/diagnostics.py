"""Whatever goes wrong while a program runs, as a cause at a place."""

import difflib
import re
from collections.abc import Iterable
from types import FrameType

from ..errors import Error
from . import syntax as s
from .errors import Trap

MAX_FRAMES = 10_000  # Of Python. A plain call of Physika takes one, and a method two.

_UNORDERED = "Complex numbers have no order. Use real or abs."
_CAUSES = {
    r"index (-?\d+) is out of bounds for axis (\d+) with size (\d+)": (
        "Index {0} is out of range: axis {1} has {2} elements."
    ),
    r"list index out of range|cannot fit 'int'|int too large to convert to C|valid indices": (
        "This index is out of range."
    ),
    r"'NoneType'": "This uses the result of a function that ended without `return`.",
    r"'(Procedure|Bound)'": "This uses a function as a number. Call it with arguments.",
    r"'(Instance|Group)'|expected numbers": "A number or an array is needed here.",
    r"not subscriptable|invalid index to scalar|0-dimensional": "A scalar cannot be indexed.",
    r"(\d+)-dimensional, but (\d+) were": "Too many indices: {1}, for {0} dimension(s).",
    r"could not broadcast input array from shape \((.*?),?\) into shape \((.*?),?\)": (
        "A value of shape [{0}] cannot be stored in a part of shape [{1}]."
    ),
    r"setting an array element with a sequence": "An array cannot be stored in one element.",
    r"with shapes? \((.*?),?\).*?\((.*?),?\)": "The shapes [{0}] and [{1}] do not match.",
    r"truth value of an": "A condition compares scalars, not arrays.",
    r"not supported between.*complex": _UNORDERED,
    r"too large to convert to float|too large for a float": "This integer is too large for a real.",
    r"integer string conversion": "This integer has too many digits to print.",
}


def stack(error: BaseException, filename: str) -> list[tuple[FrameType, int]]:
    """The frames of the program that an error passed through, with their lines."""
    found, entry = [], error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_code.co_filename == filename and entry.tb_lineno:
            found.append((entry.tb_frame, entry.tb_lineno))
        entry = entry.tb_next
    return found


def cause(error: BaseException, node: s.AST | None, known: Iterable[str]) -> str:
    text = str(error)
    if isinstance(error, Trap):
        return text
    if re.search("`(less|greater)(_equal)?` cannot take", text):
        return _UNORDERED
    if isinstance(error, Error):
        return re.sub(r"^\S+:\d+: ", "", text)  # That place is in Python.
    if isinstance(error, RecursionError):
        return "The calls nest too deeply, by thousands. Check that the recursion ends."
    if isinstance(error, MemoryError):
        return "There is not enough memory for this. Use smaller arrays."
    if isinstance(error, ZeroDivisionError):
        return "Division by zero."
    if isinstance(error, NameError):
        return _unknown(error, getattr(node, "name", "?"), known)
    for pattern, template in _CAUSES.items():
        if found := re.search(pattern, text):
            return template.format(*found.groups())
    return f"{text[:1].upper()}{text[1:].rstrip('. ')}." if text else "This cannot be evaluated."


def _unknown(error: NameError, name: str, known: Iterable[str]) -> str:
    if isinstance(error, UnboundLocalError) or "free variable" in str(error):
        return (
            f"`{name}` has no value yet. A name that a function assigns is local to it, and a "
            "declaration needs `=`."
        )
    if name.startswith("plot"):
        return f"`{name}` is not defined. The built-in for plots is plot_trajectories(a, b)."
    if name in (names := list(known)):
        return f"`{name}` has no value yet. Assign it before this line runs."
    close = difflib.get_close_matches(name, names, 1, 0.75)
    return f"`{name}` is not defined." + (f" Did you mean `{close[0]}`?" if close else "")
