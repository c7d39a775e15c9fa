"""The emulator cannot be taken out of a process, and no other test may meet it. So these tests
run only when pytest is given nothing else. Any wider run gets one test, which starts that pytest.
"""

import pytest

from tests.cuda import machine

ENTRY, WITHOUT_GPU = "test_own_process.py", "test_without_gpu.py"


def runs_here(config):
    given = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    alone = all(path.resolve().is_relative_to(machine.FOLDER.resolve()) for path in given)
    return alone and not machine.lack()


def pytest_configure(config):
    if runs_here(config):
        machine.set_up()


def pytest_report_header(config):
    if runs_here(config):
        import nnlite

        return f"cuda: {nnlite.cuda.describe()}"
    return None


def pytest_ignore_collect(collection_path, config):
    if runs_here(config):
        return collection_path.name == ENTRY or None
    wanted = (ENTRY, WITHOUT_GPU) if machine.lack() else (ENTRY,)
    return (collection_path.suffix == ".py" and collection_path.name not in wanted) or None


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name != ENTRY)  # It is long, so it starts first.


def pytest_runtest_setup(item):
    if item.path.name not in (ENTRY, WITHOUT_GPU) and not runs_here(item.config):
        pytest.fail("tests/cuda needs a pytest of its own: give it no other paths")


@pytest.fixture(autouse=True)
def flag_left_clear():
    """A flag that one test left set would freeze the updates of the next."""
    yield
    from nnlite.core import value_checks

    left = value_checks.take_non_finite()
    value_checks.raise_bad_index()
    assert left is None
