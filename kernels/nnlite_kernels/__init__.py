"""Fast stand-ins for nnlite's ops. Kernels see raw arrays and know nothing of tensors.

Each back end (`cpu`, `cuda`) is a package with three tables, keyed by the op's name in nnlite.

`OPS[name](*arrays, **options)` takes what the op's definition takes, with arrays (or None) in
place of tensors. It returns `(result, backward)`, or None to leave this call to the definition.

- Inputs are already checked and share one float dtype. They may have any strides, or be empty or
  read-only. A kernel never writes to them.
- `result` is a new array with any strides, or a tuple of them for an op with several outputs.
- `backward(needs, *grads)` takes one gradient per output, and returns one per input: None where
  `needs` is False, otherwise a new array that nothing else refers to. It may be called twice.
  With None for `backward`, the op's own derivatives run, and each op in them may find a kernel.
- Whether a kernel accepts, and how it computes, depends only on dtypes, shapes, strides, values,
  options and the machine, so that equal runs give equal bits.
- A kernel may change rounding and nothing else. Each sum of products, forward or backward and of
  any length, is within 1e-4 of the sum of its own terms' magnitudes. So terms that are all 0 give
  0, terms that are not negative give no negative, and a huge value disturbs only its own sums.
- While `settings.factors` names a 16-bit dtype, a kernel may multiply in it. Sums stay in float32.
- A NaN or an infinity goes only where the definition takes it.
- Under a filter that is one-dimensional or masked with zeros, and under attention's masks, an
  output's bits do not depend on the inputs that it cannot see.

An elementwise op needs no entry. A back end's `Loop` makes its kernels from `expressions`.

`UPDATES[name](params, grads, slots, steps, options)` does one optimizer step in place on lists of
arrays, and returns False, with nothing changed, to leave it to the definition. `slots` maps the
name of each piece of state to one array per parameter, `steps` counts each parameter's updates
from 1, and `options` is the parameter group.

`CLIPS[name](grads, **limits)` clips a list of gradients in place, or likewise returns False. Both
leave arrays that share memory to the definition, which edits them in turn.

The CPU also has `DRAWS[name](stream, shape, *numbers)`, which gives in float32 what that method of
a fresh NumPy generator would, or None with the stream untouched.

Any of these may raise `UnavailableError`, with nothing changed, which also leaves the call to the
definition.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Backward: TypeAlias = Callable[..., Sequence[Array | None]]
Result: TypeAlias = tuple[Array | tuple[Array, ...], Backward]
Value: TypeAlias = tuple[Array, None]
Op: TypeAlias = Callable[..., Result | None]
AnyOp: TypeAlias = Callable[..., Result | Value | None]
Clip: TypeAlias = Callable[..., bool]
Update: TypeAlias = Callable[
    [list[Array], list[Array], dict[str, list[Array]], list[int], Mapping[str, Any]], bool
]


class UnavailableError(RuntimeError):
    """Kernels cannot run on this machine. They have said why, and turned `settings.enabled` off."""
