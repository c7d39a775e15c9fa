"""Faults planted in our kernels' source, to prove that the checks can fail."""

import contextlib
from unittest import mock

from nnlite_kernels.cuda import launcher


@contextlib.contextmanager
def planted(file, old, new):
    """Within the block, that file's modules are built with `new` in place of `old`."""
    modules = [module for module in launcher.MODULES if module.file == file]
    with contextlib.ExitStack() as stack:
        for module in modules:
            assert module.text.count(old) == 1, f"{file} must hold {old!r} once"
            fresh = {"file": file, "macros": module.macros, "_structs": {}}
            fresh["text"] = module.text.replace(old, new)
            stack.enter_context(mock.patch.dict(vars(module), fresh, clear=True))
        yield modules
