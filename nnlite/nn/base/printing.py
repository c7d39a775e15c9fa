"""How a module prints: its options, and its children below it."""

from nnlite.nn.base.registry import Registry


class Printing(Registry):
    #: How a built-in layer prints its options, with attribute names in braces.
    _repr_format = ""

    def extra_repr(self) -> str:
        """The options to print after the module's name."""
        return self._repr_format.format_map(vars(self))

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        options, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in options:
            return f"{self._get_name()}({options})"
        body = "\n".join([options, *children] if options else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"
