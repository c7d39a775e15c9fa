"""The way in to this folder, for a run that also covers others. See conftest.py."""

from tests.cuda import machine


def test_the_gpu_tests_pass_in_a_process_of_their_own():
    if needed := machine.lack():
        machine.skip_or_fail(needed)
    code, output = machine.python("-m", "pytest", "-q", "--tb=short", machine.FOLDER)
    assert code == 0, output
