"""Every check on every row of the table."""

import pytest

from tests.ops.checks import CHECKS
from tests.ops.table import TABLE
from tests.ops.transforms import TRANSFORMS


@pytest.mark.parametrize("check", CHECKS + TRANSFORMS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("op", TABLE, ids=repr)
def test_op(op, check):
    check(op)
