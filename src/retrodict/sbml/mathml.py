"""Content MathML, as libSBML parses it, read into formulas.

Calls of function definitions are expanded here. libSBML's own expansion has no limit of size, and
replaces a `csymbol` such as `avogadro` whose label happens to be the name of an argument.
"""

import math
from collections.abc import Callable, Iterable

import libsbml

from ..errors import DataError
from .equations import rate_of
from .formulas import TIME, Postfix, Token, apply, check_length, number, symbol

MAX_CALL_DEPTH = 50  # Of function definitions that call others.
MAX_EXPANDED = 3_000_000  # Tokens, from all the calls in a model.

Scope = Callable[[str], Postfix]  # What each id stands for.

_CONSTANTS = {
    libsbml.AST_NAME_TIME: symbol(TIME),
    libsbml.AST_NAME_AVOGADRO: number(6.02214179e23),  # CODATA 2006, as SBML prescribes.
    libsbml.AST_CONSTANT_E: number(math.e),
    libsbml.AST_CONSTANT_PI: number(math.pi),
    libsbml.AST_CONSTANT_TRUE: number(1),
    libsbml.AST_CONSTANT_FALSE: number(0),
}
# Each type of node is named after its MathML element, as in AST_FUNCTION_SIN.
_OPERATORS = {
    value: name.rpartition("_")[2].lower()
    for name, value in vars(libsbml).items()
    if name.startswith("AST_")
}
_RATE_OF = Token("rateOf", 1)  # Only in the body of a function, on one of its arguments.


def _rate(operand: Postfix) -> Postfix:
    if len(operand) > 1 or operand[0].operator == "number" or operand == symbol(TIME):
        raise DataError("`rateOf` takes one id, and not a formula.")
    return symbol(rate_of(operand[0].name)) if operand[0].name else (*operand, _RATE_OF)


class MathReader:
    """Reads the formulas of a model that has these function definitions."""

    def __init__(self, functions: Iterable[libsbml.FunctionDefinition] = ()) -> None:
        self._functions = {function.getId(): function for function in functions}
        self._bodies: dict[str, Postfix] = {}
        self._depth = self._expanded = 0

    def read(self, root: libsbml.ASTNode, scope: Scope) -> Postfix:
        nodes, waiting = [], [root]
        while waiting:
            node = waiting.pop()
            nodes.append((node, arity := node.getNumChildren()))
            waiting += map(node.getChild, range(arity))
        stack: list[Postfix] = []
        for node, arity in reversed(nodes):
            first = len(stack) - arity
            stack[first:] = [self._node(node, stack[first:], scope)]
        return stack[0]

    def _node(self, node: libsbml.ASTNode, operands: list[Postfix], scope: Scope) -> Postfix:
        kind = node.getType()
        if kind == libsbml.AST_NAME:
            return scope(node.getName())
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == libsbml.AST_REAL_E:  # libSBML multiplies by a power of ten, and so rounds twice.
            mantissa, _, exponent = repr(node.getMantissa()).partition("e")
            return number(float(f"{mantissa}e{int(exponent or 0) + node.getExponent()}"))
        if node.isNumber():
            return number(node.getValue())
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), operands)
        if kind == libsbml.AST_FUNCTION_RATE_OF and len(operands) == 1:
            return _rate(operands[0])
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise DataError("`delay()` is not supported: it makes a delay differential equation.")
        return apply(_OPERATORS[kind], *operands)

    def _call(self, name: str, arguments: list[Postfix]) -> Postfix:
        function = self._functions.get(name)
        if function is None or function.getBody() is None:
            raise DataError(f"the function `{name}` has no definition.")
        if function.getNumArguments() != len(arguments):
            raise DataError(f"the function `{name}` takes {function.getNumArguments()} arguments.")
        if name not in self._bodies:
            self._bodies[name] = self._body(function)
        tokens: list[Token] = []
        for token in self._bodies[name]:
            if token.operator == "argument":
                tokens += (argument := arguments[int(token.value)])
                check_length(len(tokens))
            elif token is _RATE_OF:
                tokens[-len(argument) :] = _rate(argument)
            else:
                tokens.append(token)
        self._expanded += len(tokens)
        if self._expanded > MAX_EXPANDED:
            raise DataError(
                f"the model's function calls have over {MAX_EXPANDED:,} terms once they are "
                "written out. Give their common parts rules of their own."
            )
        return tuple(tokens)

    def _body(self, function: libsbml.FunctionDefinition) -> Postfix:
        places = {function.getArgument(i).getName(): i for i in range(function.getNumArguments())}

        def argument(name: str) -> Postfix:
            if name not in places:
                raise DataError(f"the function `{function.getId()}` has no argument {name}.")
            return (Token("argument", value=places[name]),)

        if self._depth == MAX_CALL_DEPTH:
            raise DataError(
                f"the function `{function.getId()}` calls itself, or is called through over "
                f"{MAX_CALL_DEPTH} others."
            )
        self._depth += 1
        body = self.read(function.getBody(), argument)
        self._depth -= 1
        return body
