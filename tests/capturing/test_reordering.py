"""Order-dependent launches from tests/recorded/captures/orders.cu, as a GPU ran them, and corrupted."""

import numpy as np
import pytest
from replays import CAPTURES, edited, verdict

from warplens.api import capture


def corrupted(path, name, position, dtype, change):
    """Write a copy of a launch in which `change` has edited the GPU's result for the array of one parameter."""

    def rewrite(data):
        array = np.frombuffer(data, dtype).copy()
        change(array)
        assert array.tobytes() != data
        return array.tobytes()

    view = capture.read(str(CAPTURES / f"{name}.launch")).keywords["args"].views[position]
    return edited(name, path / "a.launch", **{f"results/{view.buffer}": rewrite})


def put(index, value):
    return lambda array: array.put(index, value)


def add(index, amount):
    return lambda array: array.put(index, array[index] + amount)


def copy(index, source):
    return lambda array: array.put(index, array[source])


def swap(first, second):
    return lambda array: array.put([first, second], array[[second, first]])


@pytest.mark.parametrize(
    "name",
    [
        *("sums", "bulk_sum", "shared_sum", "swapped_sum", "compact", "buckets", "offsets", "pushed", "hashed"),
        *("by_blocks", "full_queue", "first_and_last", "last_writer"),
    ],
)
def test_the_gpus_own_order_is_accepted(capsys, name):
    status, gpu = verdict(capsys, CAPTURES / f"{name}.launch")
    assert (status, gpu["result"]) == (0, "order-dependent")


POSSIBLE = {
    "a sum that is rounded otherwise": ("float_sum", 0, "f4", add(0, 1e-3)),
    "two slots of one bucket swapped": ("buckets", 0, "i4", swap(3, 5)),
    "another rival as the last writer": ("last_writer", 0, "i4", put([0, 1], [10 * 32 * 20 + 5, 10 * 32 * 21 + 5])),
    "other blocks first and last": ("first_and_last", 0, "i4", put([0, 1], [101, 57])),
}


@pytest.mark.parametrize("case", POSSIBLE)
def test_values_that_another_order_gives_are_accepted(capsys, tmp_path, case):
    status, gpu = verdict(capsys, corrupted(tmp_path, *POSSIBLE[case]))
    assert (status, gpu["result"]) == (0, "order-dependent")


# Each ends with the place that must be named, if only one can be blamed.
IMPOSSIBLE = {
    "a sum far off": ("float_sum", 0, "f4", put(0, -1e30), "arg0[0]"),
    "a sum off by one term": ("float_sum", 0, "f4", add(0, -0.1), "arg0[0]"),
    "a sum that is NaN": ("float_sum", 0, "f4", put(0, np.nan), "arg0[0]"),
    "a sum that is infinite": ("float_sum", 0, "f4", put(0, np.inf), "arg0[0]"),
    "a small sum beside large ones": ("sums", 0, "f4", add(0, 0.002), "arg0[0]"),
    "an element that nothing writes, beside sums": ("sums", 0, "f4", put(5, 1e-30), "arg0[5]"),
    "a sum that never rounds, off by an ulp": ("sums", 1, "u4", add(0, 1), "arg1[0]"),
    "a sum of doubles": ("sums", 2, "f8", add(0, 1e-9), "arg2[0]"),
    "one half of a pair": ("sums", 3, "f2", add(8, 0.25), "arg3[8]"),
    "a plain store beside sums": ("sums", 4, "i4", swap(1, 2), "arg4[1]"),
    "a sum by the copy unit": ("bulk_sum", 0, "f4", add(9, 1e-4), "arg0[9]"),
    "a function of a sum in shared memory": ("shared_sum", 0, "f4", add(9, 1e-4), "arg0[9]"),
    "a sum by compare-and-swap": ("swapped_sum", 0, "f8", add(9, 1e-9), "arg0[9]"),
    "a slot with a value that no thread has": ("compact", 0, "i4", put(100, 1), "arg0[100]"),
    "a value in two slots": ("compact", 0, "i4", copy(100, 101), None),
    "keys that have moved without their values": ("compact", 0, "i4", swap(100, 300), None),
    "a slot past the count": ("compact", 0, "i4", swap(100, 600), None),
    "a wrong count": ("compact", 2, "i4", add(0, -1), "arg2[0]"),
    "slots swapped between buckets": ("buckets", 0, "i4", swap(3, 6), None),
    "a ticket given twice": ("buckets", 1, "i4", copy(1, 513), None),
    "ranges that overlap": ("offsets", 0, "i4", add(700, 1), None),
    "ranges of other sizes swapped": ("offsets", 0, "i4", swap(700, 701), None),
    "a list that loses a node": ("pushed", 0, "i4", copy(700, 900), None),
    "a key that is not in the input": ("hashed", 0, "i4", lambda array: array.put(array.argmax(), 2), None),
    "a short slot, claimed in two steps": ("by_blocks", 0, "i2", copy(100, 101), None),
    "a queue with a value twice": ("full_queue", 0, "i4", copy(100, 101), None),
    "a value in the other queue": ("full_queue", 0, "i4", swap(100, 300), None),
    "a block that does not exist": ("first_and_last", 0, "i4", put(1, 192), "arg0[1]"),
    "a value that no thread writes": ("last_writer", 0, "i4", put(1, 326), "arg0[1]"),
    "the value of another element's writer": ("last_writer", 0, "i4", copy(1, 2), "arg0[1]"),
    "an update lost under a lock": ("last_writer", 1, "i4", add(0, -1), "arg1[0]"),
}


@pytest.mark.parametrize("case", IMPOSSIBLE)
def test_values_that_no_order_gives_are_different(capsys, tmp_path, case):
    *corruption, place = IMPOSSIBLE[case]
    status, gpu = verdict(capsys, corrupted(tmp_path, *corruption))
    assert (status, gpu["result"]) == (1, "different")
    assert place in (None, gpu["difference"]["place"])
