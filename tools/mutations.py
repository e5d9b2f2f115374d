"""One-token changes to a module.

The usual mutation libraries drive a test suite in a new process and know nothing of arrays. These changes
include dropped transposes and stopped gradients, and leave out the checks of input.
"""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

OPERATORS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult},
    **{ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.And: ast.Or, ast.Or: ast.And},
    **{ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE},
    **{ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is},
    **{ast.In: ast.NotIn, ast.NotIn: ast.In},
}
_PAIRS = [
    ("max", "min"),
    ("maximum", "minimum"),
    ("any", "all"),
    ("sum", "mean"),
    ("zeros_like", "ones_like"),
]
OPPOSITES = dict(_PAIRS) | {second: first for first, second in _PAIRS}
DROPPED_CALLS = ("abs", "stop_gradient", "sqrt")
TRANSPOSES = ("T", "mT")


@dataclass(frozen=True)
class Mutant:
    path: Path
    position: int
    """Of the changed node, in the order of `ast.walk`."""
    lines: range | None
    """Those of its statement; None if that runs on import."""
    name: str
    """Its function and the change, with no line number, so that it outlasts edits elsewhere."""

    def tree(self) -> ast.Module:
        module = ast.parse(self.path.read_text())
        target = list(ast.walk(module))[self.position]

        class Replace(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST | None:
                return _changed(node) if node is target else self.generic_visit(node)

        return ast.fix_missing_locations(Replace().visit(module))


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _changed(node: ast.AST) -> ast.AST | None:
    new = copy.deepcopy(node)
    match new:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in OPERATORS:
            new.op = OPERATORS[type(op)]()
        case ast.Compare(ops=[op, *_]):
            new.ops[0] = OPERATORS[type(op)]()
        case ast.UnaryOp(operand=operand):
            return operand
        case ast.Constant(value=bool(value)):
            new.value = not value
        case ast.Constant(value=int(value)):
            new.value = value + 1
        case ast.Constant(value=float(value)):
            new.value = 2 * value or 1.0
        case ast.Attribute(value=value, attr=attr) if attr in TRANSPOSES:
            return value
        case ast.Call(args=[argument]) if _called(new) in DROPPED_CALLS:
            return argument
        case ast.Call(func=ast.Attribute(attr=attr) as function) if attr in OPPOSITES:
            function.attr = OPPOSITES[attr]
        case _:
            return None
    return new


def _is_about_input(node: ast.AST) -> bool:
    refuses = isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise) and not node.orelse
    validates = isinstance(node, ast.Expr) and _called(node.value).startswith("require_")
    return refuses or validates or isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr)


def _sites(node: ast.AST, scope: str, statement: ast.stmt | None, running: bool) -> Iterator[tuple]:
    """Each expression outside annotations, with its scope and, inside a function's body, its statement."""
    for field, value in ast.iter_fields(node):
        children = value if isinstance(value, list) else [value]
        in_body = running or (isinstance(node, ast.FunctionDef) and field == "body")
        for child in children if field not in ("annotation", "returns") else ():
            if not isinstance(child, ast.AST) or _is_about_input(child):
                continue
            within = child if isinstance(child, ast.stmt) else statement
            if isinstance(child, ast.expr):
                yield child, node, scope, within if in_body else None
            named = isinstance(child, ast.FunctionDef | ast.ClassDef)
            yield from _sites(child, f"{scope}.{child.name}" if named else scope, within, in_body)


def mutants_of(path: Path) -> Iterator[Mutant]:
    module = ast.parse(path.read_text())
    positions = {id(node): index for index, node in enumerate(ast.walk(module))}
    for node, parent, scope, statement in _sites(module, path.stem, None, False):
        if (new := _changed(node)) is None:
            continue
        # A number alone does not say where it is.
        place = f" in {ast.unparse(parent).splitlines()[0]}" if isinstance(node, ast.Constant) else ""
        name = f"{scope}: {ast.unparse(node)} -> {ast.unparse(new)}{place}"
        lines = statement and range(statement.lineno, node.end_lineno + 1)
        yield Mutant(path, positions[id(node)], lines, name)
