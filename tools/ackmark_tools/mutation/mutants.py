"""Mechanical mutants: one small change each to the body of a function."""

import ast
import copy
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from os.path import commonprefix
from pathlib import Path

import ackmark

RUNTIME = Path(ackmark.__file__).parent
DELIVERY_PATH = (
    "ingress/app.py",
    "ingress/intake.py",
    "aws/connection.py",
    "aws/direct.py",
    "aws/inbox.py",
    "senders/base.py",
    "senders/hmac_signature.py",
    "senders/jws.py",
    "senders/apple/chain.py",
    "senders/*/authentication.py",
    "support/cache.py",
    "support/webhook_signing.py",
    "envelope.py",
    "storage/*.py",
    "routing/*.py",
    "applying/*.py",
    "postgres/database.py",
    "relay/*.py",
    "functions/ingress.py",
    "functions/router.py",
    "functions/consumer.py",
    "functions/relay.py",
)
_OPPOSITES: list[tuple[type[ast.AST], type[ast.AST]]] = [
    (ast.Eq, ast.NotEq),
    (ast.Lt, ast.GtE),
    (ast.Gt, ast.LtE),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
    (ast.And, ast.Or),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div),
]
_OPPOSITE = dict(_OPPOSITES) | {second: first for first, second in _OPPOSITES}
COMPONENTS = "components/"
_DECLARING = ("aws.", "self.child", "self.kept", "pulumi.ResourceOptions")
_ONLY_LABELS = ("tags", "description")
_DELETABLE = (ast.Delete, ast.AugAssign, ast.Raise, ast.Continue, ast.Break)


@dataclass(frozen=True)
class Mutant:
    id: str
    """It stays the same while the rest of the file changes."""
    file: str
    function: str
    lines: range
    before: str
    after: str
    source: str = field(repr=False)
    """Of the file before the change."""
    span: tuple[int, int] = field(repr=False)
    """In bytes."""

    def __str__(self) -> str:
        before, after = (" ".join(text.split()) for text in (self.before, self.after))
        same = max(len(commonprefix([before, after.removeprefix("(")])) - 20, 0)  # noqa: RUF071
        before, after = before[same:][:70], after[same:][:70]
        return f"{self.id} {self.file}:{self.lines[0]} {self.function}: {before} → {after}"

    def content(self) -> bytes:
        text, (start, end) = self.source.encode(), self.span
        return text[:start] + self.after.encode() + text[end:]


def delivery_path() -> dict[str, str]:
    """The source of each file, by its path in the package."""
    paths = sorted(path for pattern in DELIVERY_PATH for path in RUNTIME.glob(pattern))
    return {path.relative_to(RUNTIME).as_posix(): path.read_text() for path in paths}


def sample(sources: Mapping[str, str], seed: int, count: int) -> tuple[list[Mutant], int]:
    """Returns the sample, and how many mutants it was drawn from."""
    every = [mutant for file, source in sources.items() for mutant in mutants_of(file, source)]
    # By a hash, so that a change to the code leaves the rest of the sample as it was.
    return sorted(every, key=lambda mutant: _digest(seed, mutant.id))[:count], len(every)


def mutants_of(file: str, source: str) -> Iterator[Mutant]:
    starts = [0]
    for line in source.encode().splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    seen: Counter[tuple[str, str, str]] = Counter()
    for function, node in _in_functions(ast.parse(source), ""):
        omissions = _omissions(node) if file.startswith(COMPONENTS) else ()
        for target, after in (*_changes(node), *omissions):
            assert target.end_lineno and target.end_col_offset
            change = function, ast.unparse(target), after
            seen[change] += 1
            yield Mutant(
                id=_digest(file, *change, seen[change])[:8],
                file=file,
                function=function,
                lines=range(target.lineno, target.end_lineno + 1),
                before=change[1],
                after=after,
                source=source,
                span=(
                    starts[target.lineno - 1] + target.col_offset,
                    starts[target.end_lineno - 1] + target.end_col_offset,
                ),
            )


def _in_functions(node: ast.AST, function: str) -> Iterator[tuple[str, ast.AST]]:
    """Not what is logged, nor the wording of errors and other text, nor signatures."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for statement in node.body:
            yield from _in_functions(statement, node.name)
    elif not _is_logging(node) and not isinstance(node, ast.JoinedStr | ast.Assert):
        if function:
            yield function, node
        if not isinstance(node, ast.Raise):
            for child in ast.iter_child_nodes(node):
                yield from _in_functions(child, function)


def _is_logging(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(func)):
            return ast.unparse(func).endswith(("log", "register_outputs"))
    return False


def _changes(node: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, str]]:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) if not _is_comparison(test):
            yield test, f"(not ({ast.unparse(test)}))"
        case ast.Compare(ops=[op]) if type(op) in _OPPOSITE:
            yield node, _with(node, ops=[_OPPOSITE[type(op)]()])
        case ast.BoolOp(op=op) | ast.BinOp(op=op) if type(op) in _OPPOSITE:
            yield node, _with(node, op=_OPPOSITE[type(op)]())
        case ast.Constant(bool(value)):
            yield node, str(not value)
        case ast.Expr(ast.Call() | ast.Yield() | ast.Await()):
            yield node, "pass"
        case ast.Assign([ast.Attribute() | ast.Subscript()]):
            yield node, "pass"
        case _ if isinstance(node, _DELETABLE):
            yield node, "pass"


def _omissions(node: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, str]]:
    """A declaration has few conditions. Its usual fault is a property that was left out."""
    match node:
        case ast.Call(func, keywords=given) if ast.unparse(func).startswith(_DECLARING):
            for each in given:
                if each.arg not in _ONLY_LABELS:
                    yield node, _with(node, keywords=[k for k in given if k is not each])
        case ast.Dict(keys, values):
            for n in range(len(keys)):
                rest = {"keys": keys[:n] + keys[n + 1 :], "values": values[:n] + values[n + 1 :]}
                yield node, _with(node, **rest)


def _is_comparison(test: ast.expr) -> bool:
    """Its opposite is a mutant already."""
    return isinstance(test, ast.Compare) and len(test.ops) == 1


def _with(node: ast.expr, **fields: object) -> str:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return f"({ast.unparse(changed)})"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
