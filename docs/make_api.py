"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nnlite

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, with the first paragraph of its docstring. `help(name)` has the rest. Most
functions in `nnlite` are also methods of `Tensor`, and in their formulas x is `input`.
`docs/make_api.py` writes this page.
"""


class Text(str):
    """Prints without quotes in a signature."""

    def __repr__(self) -> str:
        return str(self)


def public_modules(name: str = "nnlite") -> Iterator[Any]:
    module = importlib.import_module(name)
    yield module
    for member in module.__all__:
        value = getattr(module, member)
        if inspect.ismodule(value) and value.__name__ == f"{name}.{member}":
            yield from public_modules(value.__name__)


def signature(value: Any) -> str:
    """The parameters and their defaults, without types."""
    if isinstance(value, type) and issubclass(value, BaseException):
        return ""
    shown = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = Text(getattr(default, "__name__", type(default).__name__))
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


def first_paragraph(value: Any) -> str:
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())


def entry(name: str, value: Any, indent: str = "") -> str:
    arguments = "" if isinstance(value, property) else signature(value)
    return f"{indent}- `{name}{arguments}` {first_paragraph(value)}".rstrip()


def is_function(name: str, member: Any) -> bool:
    return inspect.unwrap(vars(nnlite).get(name)) is inspect.unwrap(member)


def members(kind: type) -> Iterator[str]:
    """A class's own documented methods. Those that are public functions too are listed there."""
    for name, member in vars(kind).items():
        is_ours = (
            isinstance(member, property)
            or inspect.isfunction(member)
            or isinstance(member, classmethod)
        )
        if is_ours and name[0] != "_" and member.__doc__ and not is_function(name, member):
            yield entry(f".{name}", getattr(kind, name), indent="  ")


def page() -> str:
    lines = [INTRODUCTION]
    for module in [*public_modules(), importlib.import_module("nnlite.testing.strategies")]:
        names = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        names = {name: x for name, x in names.items() if not inspect.ismodule(x)}
        ours = {
            n: x
            for n, x in names.items()
            if callable(x) and getattr(x, "__module__", "").startswith("nnlite")
        }
        if names and f"## {module.__name__}\n" not in lines:
            lines += [f"## {module.__name__}\n", first_paragraph(module) + "\n"]
            for name, value in ours.items():
                lines += [entry(name, value), *(members(value) if isinstance(value, type) else ())]
            if others := [f"`{name}`" for name in names if name not in ours]:
                lines.append(f"- Also {', '.join(others)}")
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
