"""From an expression to the source of a loop in the kernel language, and on to machine code."""

import functools
from typing import Any

from nnlite_kernels.cpu import runtime
from nnlite_kernels.cpu.elementwise import functions
from nnlite_kernels.cpu.runtime.launcher import c_function
from nnlite_kernels.expressions import Expression

#: The steps that are not calls of `functions`. Products are rounded, as NumPy's are.
_SPELLINGS = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "rounded_product({}, {})", "div": "{} / {}",
    "lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}",
    "eq": "{} == {}", "ne": "{} != {}", "and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}",
    "neg": "-{}", "not": "~{}",
}  # fmt: skip


def source(expression: Expression) -> str:
    """A loop for `strided.walk`."""
    steps, results = expression
    before, body, arrays = [], [], [*range(len(results))]
    for place in expression.live():
        name, operands, is_mask = steps[place]
        if name == "number":
            before.append(f"v{place} = repeated(numbers[{operands[0]}])")
        elif name == "input":
            arrays.append(len(results) + operands[0])
            value = f"take(p{arrays[-1]} + j, cols - j)"
            body.append(f"v{place} = as_bits({value}) != 0" if is_mask else f"v{place} = {value}")
        else:
            spelling = _SPELLINGS.get(name) or f"{name}({', '.join(['{}'] * len(operands))})"
            body.append(f"v{place} = " + spelling.format(*[f"v{each}" for each in operands]))
    for k, place in enumerate(results):
        value = f"as_floats(where(v{place}, 1, 0))" if steps[place].is_mask else f"v{place}"
        body.append(f"put(p{k} + j, {value}, cols - j)")
    rows = [f"p{k} = pointer_to(Floats, places[{2 * k}]) + i * places[{2 * k + 1}]" for k in arrays]
    lines = [
        "def loop(rows: int, cols: int, places: Longs, numbers: Floats) -> None:",
        *[f"    {line}" for line in before],
        "    for i in range(rows):",
        *[f"        {line}" for line in rows],
        "        for j in range(0, cols, STEP):",
        *[f"            {line}" for line in body],
    ]
    return "\n".join(lines)


@functools.cache
def compiled(expression: Expression) -> int:
    """The address of the expression's loop."""
    names: dict[str, Any] = {**vars(runtime), **vars(functions)}
    exec(source(expression), names)
    return c_function(names["loop"])
