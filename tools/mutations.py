"""One-token changes to a module.

The usual mutation libraries drive a test suite in a new process and know nothing of arrays. These changes
include dropped transposes and stopped gradients, and leave out the checks of input.
"""

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
    line: int
    lines: range | None
    """Those of its statement; None if that runs on import."""
    defines: tuple[str, ...]
    """On import: the constants, fields, functions or classes that its statement defines."""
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
    """Each expression outside annotations: its parent, scope and statement, and whether a call runs it."""
    for field, value in ast.iter_fields(node):
        children = value if isinstance(value, list) else [value]
        in_body = running or (isinstance(node, ast.FunctionDef) and field == "body")
        for child in children if field not in ("annotation", "returns") else ():
            if not isinstance(child, ast.AST) or _is_about_input(child):
                continue
            within = child if isinstance(child, ast.stmt) else statement
            if isinstance(child, ast.expr):
                yield child, node, scope, within, in_body
            named = isinstance(child, ast.FunctionDef | ast.ClassDef)
            yield from _sites(child, f"{scope}.{child.name}" if named else scope, within, in_body)


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _defined_by(statement: ast.stmt) -> tuple[str, ...]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return (statement.name,)
    stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return tuple(map(_name_of, stores))


def mutants_of(path: Path) -> Iterator[Mutant]:
    module = ast.parse(path.read_text())
    positions = {id(node): index for index, node in enumerate(ast.walk(module))}
    seen: Counter[str] = Counter()
    for node, parent, scope, statement, running in _sites(module, path.stem, None, False):
        if (new := _changed(node)) is None:
            continue
        # A number alone does not say where it is.
        place = f" in {ast.unparse(parent).splitlines()[0]}" if isinstance(node, ast.Constant) else ""
        name = f"{scope}: {ast.unparse(node)} -> {ast.unparse(new)}{place}"
        seen[name] += 1
        yield Mutant(
            path,
            positions[id(node)],
            node.lineno,
            range(statement.lineno, node.end_lineno + 1) if running else None,
            () if running else _defined_by(statement),
            name if seen[name] == 1 else f"{name} ({seen[name]})",
        )


class Reach:
    """The lines of the given files at which a mutant can take effect. Names are matched by spelling alone."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._lines: dict[str, set[tuple[Path, int]]] = defaultdict(set)
        self._derived: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            for node, _, _, statement, running in _sites(ast.parse(path.read_text()), "", None, False):
                if running:
                    self._lines[_name_of(node)].add((path, node.lineno))
                    continue
                self._derived[_name_of(node)].update(_defined_by(statement))
                # A default argument acts wherever its function runs, whoever calls it.
                if isinstance(statement, ast.FunctionDef):
                    body = range(statement.body[0].lineno, statement.end_lineno + 1)
                    self._lines[statement.name].update((path, line) for line in body)

    def __call__(self, mutant: Mutant) -> set[tuple[Path, int]]:
        names, more = set[str](), set(mutant.defines)
        while more:
            names |= more
            more = {derived for name in more for derived in self._derived[name]} - names
        return {(mutant.path, line) for line in mutant.lines or ()}.union(*(self._lines[n] for n in names))
