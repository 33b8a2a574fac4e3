"""Rewrite a function's source so that tracing sees what operator overloading cannot.

Calls, loads, stores and branches go through `hooks`, which the new code reaches as a closure
variable. It runs on the function's own globals and cells, and on its own line numbers.
"""

import __future__

import ast
import copy
import dis
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

HOOKS = "__rd__"
OPERATORS = {  # As the module `operator` names them.
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
Definition = ast.FunctionDef | ast.Lambda

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
NEED_THEIR_FRAME = {"super", "locals", "globals", "vars", "dir", "breakpoint"}
_NEVER_CATCHING = {"errstate", "catch_warnings", "open"}  # Any other context manager may.


def _walk(nodes: list[Any], stop: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    """The nodes and all within them, without entering those of the types `stop`."""
    for node in nodes:
        yield node
        if not isinstance(node, stop):
            yield from _walk(list(ast.iter_child_nodes(node)), stop)


def _leaves(body: list[Any], *jumps: type) -> bool:
    """Whether control can leave these statements by a return, a yield or one of `jumps`."""
    return any(isinstance(n, ast.Return | ast.Yield | ast.YieldFrom) for n in _walk(body)) or any(
        isinstance(n, jumps) for n in _walk(body, (*_SCOPES, ast.For, ast.While))
    )


def _assigned(statement: ast.AST) -> set[str]:
    """The variables that a statement may bind."""
    names = set()
    for node in _walk([statement], (*_SCOPES, ast.comprehension)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.MatchAs) and node.name:
            names.add(node.name)
    return names


def _called(node: ast.AST) -> str:
    """The name of the function or method that an expression calls, if it is a call."""
    function = getattr(node, "func", None)
    return str(getattr(function, "id", getattr(function, "attr", "")))


def _handled(node: ast.Try | ast.With) -> list[ast.stmt]:
    return [ast.copy_location(ast.With([ast.withitem(_hook("handling"))], node.body), node)]


def _thunk(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


def _parsed(source: str, place: ast.AST) -> Any:
    statement = ast.parse(source).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self.filename = filename
        self.outside: dict[str, bool] = {}  # Declared names, and whether each is global.
        self.count = 0

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        return ast.copy_location(new, node) if isinstance(new, ast.AST) else new

    def _site(self, node: Any) -> ast.Constant:
        return ast.Constant(f"{self.filename}:{node.lineno}:{node.col_offset}")

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self.outside
        declared = (n for n in _walk(node.body) if isinstance(n, ast.Global | ast.Nonlocal))
        self.outside = {name: isinstance(n, ast.Global) for n in declared for name in n.names}
        body = ast.Module(node.body, [])
        self.generic_visit(body)
        node.body = body.body
        self.outside = outer
        return node

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_MatchValue = visit_MatchClass = visit_ClassDef
    visit_MatchMapping = visit_ClassDef

    def visit_Try(self, node: ast.Try) -> ast.AST:
        visited = self._region(node)
        if node.handlers:
            node.body = _handled(node)
        return visited

    def visit_With(self, node: ast.With) -> ast.AST:
        if all(_called(item.context_expr) in _NEVER_CATCHING for item in node.items):
            return self.generic_visit(node)
        visited = self._region(node)
        node.body = _handled(node)
        return visited

    def visit_Match(self, node: ast.Match) -> ast.AST:
        patterns = list(_walk([case.pattern for case in node.cases]))
        typed = any(
            isinstance(p, ast.MatchClass)
            or (isinstance(p, ast.MatchSingleton) and p.value is not None)
            for p in patterns
        )
        by_length = not isinstance(node.subject, ast.Tuple | ast.List) and any(
            isinstance(p, ast.MatchSequence) for p in patterns
        )
        visited = self._region(node)
        node.subject = _hook("compared", node.subject)
        if typed or by_length:
            node.subject = _hook("subject", node.subject, ast.Constant(typed))
        return visited

    def _announced(self, node: Any, *statements: ast.stmt) -> list[ast.stmt]:
        """The statements, after a call that announces each global or nonlocal that `node` sets."""
        calls = [
            f"{HOOKS}.changing({'globals()' if self.outside[name] else f'lambda: {name}'})"
            for name in sorted(_assigned(node) & self.outside.keys())
        ]
        return [*[_parsed(call, node) for call in calls], *statements]

    def visit_Assign(self, node: Any) -> Any:
        return self._announced(self.generic_visit(node), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return self._announced(node, node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _hook("read", node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            return _hook("attribute", owner, ast.Constant(node.attr))
        return ast.Attribute(_hook("Attributes", owner), node.attr, node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return ast.Subscript(
            _hook("Items", self.visit(node.value)), self.visit(node.slice), node.ctx
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id in NEED_THEIR_FRAME:
            return node
        self.generic_visit(node)
        node.func = ast.copy_location(_hook("callee", node.func), node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = {ast.MatMult: "matmul", ast.Mult: "multiply", ast.Mod: "modulo"}.get(type(node.op))
        return node if name is None else _hook(name, node.left, node.right)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target: Any = node.target
        node.value = self.visit(node.value)
        if isinstance(target, ast.Name):
            before = _hook("Updated", ast.Name(target.id, ast.Load()))
            name = ast.Constant(OPERATORS[type(node.op)])
            value = ast.Call(ast.Attribute(before, "apply", ast.Load()), [node.value, name], [])
            return self._announced(node, ast.copy_location(ast.Assign([target], value), node))
        if isinstance(target, ast.Attribute):
            hook, key = "UpdatedAttributes", ast.Constant(target.attr)
        else:
            hook, key = "UpdatedItems", self.visit(target.slice)
        new = ast.Subscript(_hook(hook, self.visit(target.value)), key, ast.Store())
        node.target = ast.copy_location(new, target)
        return node

    def _expression(self, node: Any) -> ast.AST:
        """A region for an expression that may branch."""
        needs_frame = any(
            isinstance(n, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)
            or (isinstance(n, ast.Name) and n.id in {*NEED_THEIR_FRAME, "eval", "exec"})
            for n in _walk([node])
        )
        self.generic_visit(node)
        if needs_frame:
            return node
        return _hook("explore", self._site(node), _thunk(node))

    visit_IfExp = visit_BoolOp = _expression

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            return self._expression(node)
        self.generic_visit(node)
        (op,), (right,) = node.ops, node.comparators
        constant = type(getattr(right, "value", ""))
        if isinstance(op, ast.In | ast.NotIn):
            node.comparators = [_hook("Items", right)]
        elif not isinstance(op, ast.Is | ast.IsNot):
            if constant not in (int, float):
                node.left, node.comparators = (
                    _hook("compared", node.left),
                    [_hook("compared", right)],
                )
        elif constant is bool:
            same = _hook("is_truth", node.left, right)
            return same if isinstance(op, ast.Is) else _hook("negate", same)
        elif constant is not type(None):
            node.left = _hook("identified", node.left)
            node.comparators = [_hook("identified", right)]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _hook("negate", node.operand) if isinstance(node.op, ast.Not) else node

    def _region(self, node: Any) -> ast.AST:
        """The statement, as a region unless control can jump out of it."""
        if _leaves([node, *getattr(node, "orelse", ())], ast.Break, ast.Continue):
            return self.generic_visit(node)
        return self._statement(node)

    visit_If = visit_Assert = _region

    def visit_While(self, node: ast.While) -> ast.AST:
        visited = self._region(node)
        node.body.insert(0, _parsed(f"{HOOKS}.next_round()", node))
        return visited

    def visit_For(self, node: ast.For) -> ast.AST:
        visited = self._loop(node)
        node.iter = ast.copy_location(_hook("iterated", node.iter), node.iter)
        return visited

    def _loop(self, node: ast.For) -> ast.AST:
        if _leaves(node.body, ast.Break):
            return self._region(node)
        if not _leaves(node.body, ast.Continue):
            return self.generic_visit(node)
        # `continue` only ends one round, so each round can be a region.
        once = ast.For(ast.Name("__once__", ast.Store()), ast.Constant("1"), node.body, [])
        node.body = []
        self.generic_visit(node)
        node.body = [self._statement(ast.copy_location(once, node))]
        return node

    def _statement(self, node: ast.stmt) -> ast.stmt:
        """A region for a statement that control leaves only at its end."""
        assigned = _assigned(node) - self.outside.keys()
        self.generic_visit(node)
        self.count += 1
        paths, names = f"__paths{self.count}__", tuple(sorted(assigned))
        region = _parsed(
            f"for {paths} in {HOOKS}.Statement({self._site(node).value!r}, {names!r}, locals()):\n"
            f"    with {paths}: pass\n"
            f"    if {paths}.forked: [{', '.join(names)}] = {paths}.next(locals())",
            node,
        )
        region.body[0].body = [node]
        return region


@lru_cache(maxsize=32)
def _definitions(source: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition)]
    except SyntaxError:
        return []


def _compile(node: Definition, code: CodeType) -> CodeType:
    """Compile a definition where the free variables of `code`, and the hooks, are in scope."""
    scope: Any = ast.parse(f"def scope({', '.join((HOOKS, *code.co_freevars))}): pass")
    if isinstance(node, ast.Lambda):
        scope.body[0].body = [ast.Expr(node)]
    else:
        vars(node)["type_params"] = []  # Those of `def f[T]` that it reads are free variables.
        named = [] if node.name in code.co_freevars else [ast.Global([node.name])]
        scope.body[0].body = [*named, node]
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.fix_missing_locations(scope), code.co_filename, "exec", flags, True)
    inner = [c for c in _inner(_inner(module)[0]) if c.co_name == code.co_name]
    return inner[-1].replace(co_qualname=code.co_qualname)


def _mangle(node: Definition, qualified_name: str) -> None:
    """Spell private attributes as the method's class does."""
    owner = ["", *qualified_name.split(".")][-2]
    for part in ast.walk(node) if owner.isidentifier() else ():
        if isinstance(part, ast.Attribute) and part.attr[:2] == "__" != part.attr[-2:]:
            part.attr = f"_{owner.lstrip('_')}{part.attr}"


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _meaning(code: CodeType) -> list[Any]:
    """The instructions, without the details that depend on what else was compiled with them."""
    meaning: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            meaning.append(_meaning(step.argval))
        elif step.opname in ("LOAD_METHOD", "LOAD_ATTR", "LOAD_GLOBAL"):
            meaning.append(step.argval)
        elif step.opname == "KW_NAMES":  # Python 3.11's `dis` does not look these up.
            meaning.append(code.co_consts[step.arg or 0])
        elif step.opname not in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            meaning.append((step.opname, None if step.opcode in dis.hasjrel else repr(step.argval)))
    return meaning


@lru_cache(maxsize=4096)
def rewritten(code: CodeType, filename: str) -> CodeType | None:
    """The rewritten code, or None if there is no source that compiles to `code`.

    `filename` is only part of the cache's key: code objects from two files can be equal.
    """
    if (new := _from_source(code, filename)) is None:
        linecache.checkcache(filename)  # The module may have been edited and reloaded.
        new = _from_source(code, filename)
    return new


def is_instrumented(code: CodeType) -> bool:
    """Whether its bytecode, and not its source, was made to call the hooks."""
    return bool(code.co_consts) and code.co_consts[-1] is HOOKS


def _source(filename: str) -> str:
    if filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(filename))


def _from_source(code: CodeType, filename: str) -> CodeType | None:
    for node in _definitions(_source(filename)):
        lines = [part.lineno for part in (node, *getattr(node, "decorator_list", ()))]
        if min(lines) != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
            continue
        node = copy.deepcopy(node)
        _mangle(node, code.co_qualname)
        if _meaning(_compile(node, code)) == _meaning(code):
            return _compile(_Rewriter(filename).visit(node), code)
    return None
