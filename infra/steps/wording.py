"""Taking out of a module's syntax tree what only speaks to people, and so decides no result."""

import ast
from typing import Any

LOGGERS = ("log", "private_log")
PROGRESS = "description"  # the keyword of a progress bar's text


def without_wording(tree: ast.Module, sentences_too: bool = False) -> ast.Module:
    """Drop docstrings, log lines, the arguments of raised errors, progress texts, and texts that only those use.

    `sentences_too` is for a module in which no sentence is a result, so that each one is a message.
    """
    before = _names_read(tree)
    tree = _WithoutMessages().visit(tree)
    if sentences_too:
        tree = _WithoutSentences().visit(tree)
    return _WithoutTexts(before - _names_read(tree)).visit(tree)


class _WithoutMessages(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant():
                return None
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name))) if name in LOGGERS:
                return None
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        return ast.Raise(node.exc.func) if isinstance(node.exc, ast.Call) else node

    def visit_keyword(self, node: ast.keyword) -> ast.AST | None:
        return None if node.arg == PROGRESS and _is_text(node.value) else self.generic_visit(node)


class _WithoutSentences(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=str(end)) | ast.JoinedStr(values=[*_, ast.Constant(value=str(end))]):
                if end.endswith(".") and " " in ast.unparse(node):
                    return ast.Constant("")
        return super().visit(node)


class _WithoutTexts(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Assign(self, node: ast.Assign) -> ast.Assign | None:
        is_unused = all(isinstance(target, ast.Name) and target.id in self.names for target in node.targets)
        return None if is_unused and _is_text(node.value) else node


def _is_text(node: ast.expr) -> bool:
    """Whether it is an f-string, several words or a capitalised word. Any other string may be a key."""
    match node:
        case ast.Constant(value=str(text)):
            return " " in text or text.istitle()
    return isinstance(node, ast.JoinedStr)


def _names_read(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
