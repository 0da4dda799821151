"""The windows that buffers get."""

from warplens.launch.memory.window_pool import WindowPool


def test_buffers_are_far_apart_while_there_is_room():
    pool = WindowPool(range(100, 1000))
    assert [pool.acquire(count) for count in (2, 2, 3, 2)] == [100, 117, 134, 152]


def test_a_crowded_range_gives_out_its_guards_and_never_overlaps():
    pool = WindowPool(range(1700))
    firsts = list(iter(lambda: pool.acquire(2), None))
    assert len(firsts) == 800
    assert len({first + offset for first in firsts for offset in (0, 1)} & set(range(1700))) == 1600


def test_a_released_run_waits_in_quarantine_unless_nothing_else_is_left():
    pool = WindowPool(range(36), quarantine=1)
    first, second = pool.acquire(2), pool.acquire(2)
    pool.release(second, 2)
    assert pool.acquire(2) not in (first, second)
    pool.release(first, 2)
    assert pool.acquire(2) == second
    assert list(iter(lambda: pool.acquire(2), None))[-1] == first
