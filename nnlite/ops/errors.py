"""Errors that are what Python would call them, and also the RuntimeError that PyTorch raises."""


class ShapeError(ValueError, RuntimeError):
    """Shapes do not fit together."""


class DTypeError(TypeError, RuntimeError):
    """Dtypes do not fit together."""
