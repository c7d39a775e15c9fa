"""Arguments answer to PyTorch's names."""

import inspect
import re

import nnlite


def test_no_op_of_an_input_hides_its_keyword():
    ops = [op for op in vars(nnlite).values() if inspect.isfunction(op)]
    named_x = [op for op in ops if re.match(r"\(x\b[^/]*$", str(inspect.signature(op)))]
    assert named_x == []


def test_operands_may_be_passed_by_name():
    a, b = nnlite.tensor([[1.0, 4.0]]), nnlite.tensor([[3.0, 2.0]])
    assert nnlite.sub(other=b, input=a).tolist() == a.sub(other=b).tolist() == [[-2, 2]]
    assert nnlite.max(input=a, other=b).tolist() == [[3, 4]]
    assert a.min(other=b).tolist() == [[1, 2]]
    assert nnlite.where(condition=a < b, input=a, other=0).tolist() == [[1, 0]]
    assert nnlite.sum(input=a, dim=1).tolist() == [5]
    assert nnlite.reshape(input=a, shape=(2,)).shape == (2,)
    assert nnlite.permute(input=a, dims=(1, 0)).shape == (2, 1)
