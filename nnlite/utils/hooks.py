"""What the `register_..._hook` methods return, under PyTorch's name."""

from nnlite.core.hooks import Handle as RemovableHandle

__all__ = ["RemovableHandle"]
