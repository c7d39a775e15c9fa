"""Programs import this even when they export nothing. nnlite does not write ONNX files."""

from typing import TYPE_CHECKING

from nnlite.core import absent


def is_in_onnx_export() -> bool:
    return False


if not TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(absent.message(f"onnx.{name}"))
