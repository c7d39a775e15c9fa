import os

import pytest
from hypothesis import HealthCheck, settings

import nnlite

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    if os.environ.get("NNLITE_REQUIRE_ORACLE"):
        import torch  # noqa: F401  In CI, the comparisons with PyTorch may not skip.


@pytest.fixture(autouse=True)
def seeded():
    nnlite.manual_seed(0)
