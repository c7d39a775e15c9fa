"""How the tools print names, values and tables."""

from collections.abc import Sequence

import numpy as np

from nnlite.core.tensor import Tensor

#: A tensor with more elements than this is shown by its shape alone.
SMALL = 6


def printable(name: str) -> str:
    """A user's name on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def values(x: Tensor) -> str:
    """A small tensor's elements on one line, or a large one's shape and norm."""
    array = x.detach().cpu().numpy()
    if array.size > SMALL:
        return f"{array.shape} of norm {x.detach().double().norm().item():.4g}"
    return " ".join(
        np.array2string(array, separator=", ", formatter={"all": "{:.4g}".format}).split()
    )


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Aligned columns: text to the left, then numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


class Report:
    """Something that shows as its text, in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        raise NotImplementedError
