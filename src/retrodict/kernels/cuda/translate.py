"""A source-to-source translator, from the Python of native loops to CUDA C++.

So a rule that a loop states holds on the CPU and on a GPU alike. It takes the C-like subset that
those loops are written in, and raises SyntaxError on anything else. Within that subset:

- Parameters and results have their annotated types, and a local has that of its first value.
- A local lasts to the end of the block that first assigns it. The C++ compiler refuses a later use.
- `and` and `or` give truth values, a `range` rises, and a power's base is not negative unless it
  is squared.
- The operands of one expression must not depend on each other's side effects.
"""

import ast
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import ModuleType

from ..kernel import Doubles, Integers, Structure
from ..native.on_terms import syntax_of
from .runtime import text_beside
from .source import literal

ByField = Mapping[str, Mapping[str, float]]  # By record, and then by field.
Python = Callable[..., object]

_FIELDS = {"int": "Long", "float": "double", "Doubles": "double", "Integers": "Long"}
_TYPES: dict[object, str] = {
    None: "void", bool: "bool", int: "Long", float: "double", Doubles: "double*", Integers: "Long*"
}  # fmt: skip
_SIGNS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.BitOr: "|", ast.BitAnd: "&", ast.LShift: "<<",
    ast.USub: "-", ast.Not: "!", ast.And: "&&", ast.Or: "||", ast.Eq: "==", ast.NotEq: "!=",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_BUILTINS = {"abs": "absolute", "min": "least", "max": "greatest", "int": "Long"}


def c_number(value: float) -> str:
    return literal(value) if isinstance(value, float) else f"({int(value)}LL)"


def c_structure(
    structure: type[Structure], constants: ByField, lengths: ByField, record: str = ""
) -> str:
    """A structure of records, as a thread keeps it for itself.

    `constants` and `lengths` are by record and field. A field with a constant takes no memory, and
    a pointer with a length is an array in its place. Records of one class must be alike in both.
    """
    records: dict[type, str] = {}
    fields, known, sized = [], constants.get(record, {}), lengths.get(record, {})
    for name, kind in structure.kinds.items():
        if not isinstance(kind, str):
            records.setdefault(kind, c_structure(kind, constants, lengths, name))
            fields.append(f"{kind.__name__} {name};")
        elif name in known:
            fields.append(f"static constexpr {_FIELDS[kind]} {name} = {c_number(known[name])};")
        elif name in sized:
            fields.append(f"{_FIELDS[kind]} {name}[{max(sized[name], 1)}];")
        else:
            fields.append(f"{_FIELDS[kind]}{'*' * (kind not in ('int', 'float'))} {name};")
    return "".join(records.values()) + f"struct {structure.__name__} {{ {' '.join(fields)} }};\n"


def c_loops(roots: Sequence[Python], given: Collection[ModuleType]) -> tuple[str, str]:
    """The declarations and the definitions of some functions, and of all that they call.

    The text between the two must define the functions of the `given` modules, whose tuples it gets
    as further arguments. That before them defines INLINE, and LOOPING for functions with a loop,
    and UNROLL, which stands before each `for`. `copy`, `fill` and `at` come with the declarations.
    """
    functions, constants = list(roots), dict[str, None]()
    heads, bodies = [], []
    for function in functions:
        translator = _FunctionTranslator(function)
        heads.append(translator.head())
        bodies.append("\n".join([heads[-1], *translator.block(syntax_of(function).body), ""]))
        constants |= translator.constants
        new = [callee for callee in translator.callees if callee not in functions]
        functions += [callee for callee in new if inspect.getmodule(callee) not in given]
    declarations = [text_beside(__file__, "loops.cu"), *constants, *[f"{x};" for x in heads], ""]
    return "\n".join(declarations), "".join(bodies)


class _FunctionTranslator:
    """One function. Locals get a trailing underscore, so that none is a keyword of C++."""

    def __init__(self, function: Python) -> None:
        self.function, self.definition = function, syntax_of(function)
        self.types = inspect.get_annotations(function, eval_str=True)
        self.scopes = [set(self.types)]
        self.callees: dict[Python, None] = {}
        self.constants: dict[str, None] = {}

    def head(self) -> str:
        spelled = {name: _TYPES.get(x) or f"{x.__name__}&" for name, x in self.types.items()}
        result, nodes = spelled.pop("return"), ast.walk(self.definition)
        loops = any(isinstance(node, ast.For | ast.While) for node in nodes)
        parameters = ", ".join(f"{kind} {name}_" for name, kind in spelled.items())
        return f"{'LOOPING' if loops else 'INLINE'} {result} {self.definition.name}({parameters})"

    def refuse(self, node: ast.AST) -> SyntaxError:
        where = f"{self.function.__module__}.{self.definition.name}"
        return SyntaxError(f"{where} also runs on a GPU, which lacks `{ast.unparse(node):.60}`.")

    def block(self, statements: list[ast.stmt], *names: str) -> Iterator[str]:
        self.scopes.append(set(names))
        yield "{"
        for statement in statements:
            yield from self.statement(statement)
        yield "}"
        self.scopes.pop()

    def statement(self, node: ast.stmt) -> Iterator[str]:
        value = self.value
        match node:
            case ast.Expr(ast.Constant()):  # A docstring.
                pass
            case ast.Expr(call):
                yield f"{value(call)};"
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from self.assign(targets, values, node.lineno)
            case ast.Assign(targets, x):
                yield from self.assign(targets, [x], node.lineno)
            case ast.AugAssign(target, op, x) if type(op) in _SIGNS:
                yield f"{value(target)} {_SIGNS[type(op)]}= {value(x)};"
            case ast.If(test, body, other):
                yield from (f"if ({value(test)})", *self.block(body))
                yield from ("else", *self.block(other)) if other else ()
            case ast.While(test, body, []):
                yield from (f"while ({value(test)})", *self.block(body))
            case ast.For(ast.Name(i), ast.Call(ast.Name("range"), bounds), body, []) if (
                not isinstance(bounds[-1], ast.UnaryOp)
            ):
                start, stop, step, *_ = [*"0" * (len(bounds) == 1), *map(value, bounds), "1"]
                yield f"UNROLL for (int {i}_ = {start}, stop = {stop}; {i}_ < stop; {i}_ += {step})"
                yield from self.block(body, i)
            case ast.Return(x):
                yield f"return {value(x) if x else ''};"
            case ast.Break() | ast.Continue():
                yield f"{ast.unparse(node)};"
            case _:
                raise self.refuse(node)

    def assign(self, targets: list[ast.expr], values: list[ast.expr], line: int) -> Iterator[str]:
        """As in Python, all values are found before any is assigned. One value may serve all."""
        kept = [(self.value(x), self.declarator(x)) for x in values]
        for i, (text, declarator) in enumerate(kept if len(targets) > 1 else ()):
            kept[i] = f"line{line}v{i}", declarator
            yield f"{declarator} {kept[i][0]} = {text};"
        for target, (name, declarator) in zip(targets, kept * len(targets), strict=False):
            if isinstance(target, ast.Name) and not self.is_local(target.id):
                self.scopes[-1].add(target.id)
                yield f"{declarator} {target.id}_ = {name};"
            elif declarator == "auto":
                yield f"{self.value(target)} = {name};"
            else:  # C++ would copy the record, where Python gives it another name.
                raise self.refuse(target)

    def declarator(self, node: ast.expr) -> str:
        match node:
            case ast.Attribute(ast.Name(name), field) if hasattr(self.types.get(name), "kinds"):
                return "auto" if isinstance(self.types[name].kinds[field], str) else "auto&"
        return "auto"

    def is_local(self, name: str) -> bool:
        return any(name in scope for scope in self.scopes)

    def outer(self, name: str, found: object) -> str:
        """A name from outside the function: a constant, or a function to call."""
        if isinstance(found, float) and name.islower():  # Such as math.inf.
            return literal(found)
        if isinstance(found, int | float):
            self.constants[f"constexpr auto {name} = {c_number(found)};"] = None
        elif inspect.isfunction(found):
            self.callees[found] = None
        return name

    def value(self, node: ast.expr) -> str:
        value, known = self.value, self.function.__globals__
        match node:
            case ast.Constant(int() | float() as number):
                return str(number).lower() if isinstance(number, bool) else c_number(number)
            case ast.Name(name) if name in known and name not in self.function.__code__.co_varnames:
                return self.outer(name, known[name])
            case ast.Name(name):
                return _BUILTINS.get(name, f"{name}_")
            case ast.Attribute(ast.Name(name), field) if inspect.ismodule(known.get(name)):
                return self.outer(field, getattr(known[name], field))
            case ast.Attribute(record, field):
                return f"{value(record)}.{field}"
            case ast.Subscript(array, index):
                return f"{value(array)}[{value(index)}]"
            case ast.Call(callee, arguments, []):
                spread = [x.elts if isinstance(x, ast.Tuple) else [x] for x in arguments]
                return f"{value(callee)}({', '.join(value(x) for xs in spread for x in xs)})"
            case ast.IfExp(test, a, b):
                return f"({value(test)} ? {value(a)} : {value(b)})"
            case ast.BinOp(a, ast.Div(), b):
                return f"((double){value(a)} / {value(b)})"
            case ast.BinOp(a, ast.Pow(), b):
                return f"power({value(a)}, {value(b)})"
            case ast.BinOp(a, op, b) if type(op) in _SIGNS:
                return f"({value(a)} {_SIGNS[type(op)]} {value(b)})"
            case ast.UnaryOp(op, x) if type(op) in _SIGNS:
                return f"({_SIGNS[type(op)]}{value(x)})"
            case ast.BoolOp(op, operands):
                return f"({f' {_SIGNS[type(op)]} '.join(map(value, operands))})"
            case ast.Compare(first, ops, rest) if _SIGNS.keys() >= set(map(type, ops)):
                links = zip([first, *rest], ops, rest, strict=False)
                tests = [f"{value(a)} {_SIGNS[type(op)]} {value(b)}" for a, op, b in links]
                return f"({' && '.join(tests)})"
        raise self.refuse(node)
