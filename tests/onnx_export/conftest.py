import pytest

from nnlite.onnx import probing
from nnlite_kernels import settings


@pytest.fixture(autouse=True)
def cheaply(monkeypatch):
    """An export runs at many sizes, and would compile kernels for them."""
    monkeypatch.setattr(settings, "enabled", False)
    monkeypatch.setattr(probing, "_BUDGET", 2**18)
