import runpy
from pathlib import Path


def test_the_example_finds_the_bug_and_passes_the_fix(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_op.py"), run_name="__main__")
    batch, shrunk, fixed = capsys.readouterr().out.split("\n\n")
    assert "input 1" in batch and "missed sum" in batch and "0.125" in batch
    assert "smallest shapes found: (2, 1) and (1,)" in shrunk and "missed sum" in shrunk
    assert "gradcheck: True" in fixed and "check_function: True" in fixed
