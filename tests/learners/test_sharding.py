"""Sharded seeds and rows, in processes of their own that talk only over loopback."""

from tests.studies.test_processes import free_address, run_together

CHECKS = ["-m", "tests.learners.on_devices"]


def test_four_devices_give_the_results_of_one():
    codes, errors = run_together(CHECKS)
    assert codes == [0], errors[0]


def test_two_hosts_share_one_fit():
    address = free_address()
    codes, errors = run_together([*CHECKS, address, 0], [*CHECKS, address, 1])
    assert codes == [0, 0], errors
