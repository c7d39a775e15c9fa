"""What nnlite prints must reach a file or a pipe on Windows, where that has a code page."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: Their strings are for matching what users wrote.
PATTERNS = ("cells.py", "parsing.py", "word_vectors.py")


def printed_texts(source):
    """String constants that have words in them, apart from docstrings that only people read."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    if "__doc__" in source:
        yield ast.get_docstring(tree) or ""
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            yield node.value


@pytest.mark.parametrize("folder", ["nnlite", "kernels", "bench"])
def test_messages_fit_the_western_code_page(folder):
    unfit = [
        (path.name, text)
        for path in (ROOT / folder).rglob("*.py")
        if path.name not in PATTERNS and not (source := path.read_text("utf-8")).isascii()
        for text in printed_texts(source)
        if text.encode("cp1252", "replace").decode("cp1252") != text
    ]
    assert not unfit
