"""Run-time diagnostics: an exception from compiled code, as a cause in the language's terms.

For speed, that code uses Python's own operators and subscripts, and checks nothing first. When one
of them raises, its operands are evaluated again to find out what is wrong with them.
"""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from traceback import walk_tb
from types import FrameType

import numpy as np

from ..errors import Error
from . import syntax as s
from .errors import Trap
from .runtime.values import Value, check_key, is_complex, numeric, shape_of, sizes, whole

MAX_FRAMES = 10_000  # Of Python. A plain call of Physika takes one, and a method two.

_CAUSES = {
    RecursionError: "The calls nest too deeply, by thousands. Check that the recursion ends.",
    MemoryError: "There is not enough memory for this. Use smaller arrays.",
    ZeroDivisionError: "Division by zero.",
    OverflowError: "This integer is too large for a real.",
}


def program_stack(error: BaseException, filename: str) -> list[tuple[FrameType, int]]:
    """The frames of the program that an error passed through, with their lines."""
    stack = walk_tb(error.__traceback__)
    return [
        (frame, k) for frame, k in stack if frame.f_code.co_filename == filename and k and k > 1
    ]


def cause(
    error: BaseException,
    node: s.AST | None,
    known: Iterable[str],
    evaluate: Callable[[s.AST], Value],
) -> str:
    text = str(error)
    if isinstance(error, Trap):
        return text
    if isinstance(error, NameError):
        return _unknown(error, getattr(node, "name", "?"), known)
    if not isinstance(error, RecursionError | MemoryError):
        with suppress(Exception):  # Operands that cannot be had again leave Python's own words.
            try:
                _check_operands(node, evaluate)
            except Trap as trap:
                return str(trap)
    for kind, words in _CAUSES.items():
        if isinstance(error, kind):
            return words
    if isinstance(error, Error):
        return re.sub(r"^\S+:\d+: ", "", text)  # That place is in Python.
    return f"{text[:1].upper()}{text[1:].rstrip('. ')}." if text else "This cannot be evaluated."


def _check_operands(node: s.AST | None, evaluate: Callable[[s.AST], Value]) -> None:
    """Raise Trap if an operator or a subscript cannot take its operands."""
    if isinstance(node, s.Index):
        key = [
            slice(None) if isinstance(k, s.Slice) else whole(evaluate(k)) for k in node.subscripts
        ]
        check_key(evaluate(node.array), tuple(key))
    elif isinstance(node, s.Binary | s.Negative):
        operands = [evaluate(child) for child in s.children(node)]
        operands = [x if type(x) is int else numeric(x) for x in operands]
        shapes, operator = list(map(shape_of, operands)), getattr(node, "operator", "-")
        if operator[0] in "<>" and any(map(is_complex, operands)):
            raise Trap("Complex numbers have no order. Use real or abs.")
        if operator[0] in "<>=!" and any(math.prod(shape) != 1 for shape in shapes):
            raise Trap("A condition compares scalars, not arrays.")
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise Trap(f"The shapes {' and '.join(map(sizes, shapes))} do not match.") from None


def _is_free(error: NameError) -> bool:
    """Whether the name is a local of an enclosing function, as in a for-expression."""
    return any(error.name in frame.f_code.co_freevars for frame, _ in walk_tb(error.__traceback__))


def _unknown(error: NameError, name: str, known: Iterable[str]) -> str:
    if isinstance(error, UnboundLocalError) or _is_free(error):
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
