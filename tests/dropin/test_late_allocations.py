"""A kernel that is running may be handed memory that is allocated later."""

import pytest


@pytest.mark.parametrize(
    ("option", "words", "status", "expected"),
    [
        ("--check", 32, 0, "last 33"),
        ("--check", 33, 1, "stores 4 bytes at offset 128 of allocation 2 (device memory), which has 128 bytes"),
        ("--check", 16, 1, "uninitialized: a copy brings"),
        ("--stats", 32, 2, "allocation 2 (device memory), which became reachable only after the kernel had started"),
    ],
)
def test_a_later_allocation_is_checked_or_else_refused_by_name(execute, built, option, words, status, expected):
    done = execute(option, built("late_allocation"), str(words))
    assert done.returncode == status and expected in " ".join((done.stdout + done.stderr).split()), done.stderr
