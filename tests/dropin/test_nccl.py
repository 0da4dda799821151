"""NCCL's stand-in with several ranks. `test_libraries.py` compares one rank with a recording from a GPU."""

import sys

import pytest
from support import DATA

from warplens.dropin.libraries.nccl import deadlocks
from warplens.dropin.libraries.nccl.deadlocks import Host, ProcessState, WaitState

TIMED_OUT, INVALID_USAGE, REMOTE_ERROR = 702, 5, 6


CORRECT = {"collectives threads": 3, "collectives processes": 3, "reductions": 1, "families processes": 4}
CORRECT |= {"graphs threads": 2, "not_blocking": 1, "slow processes": 2, "aborted": 1}
CORRECT |= {"freeing threads": 2, "sharded waits": 1}
MISMATCHES = {
    "processes function": ("ncclBcast(1 x ncclFloat32, root 0)", "ncclAllGather(1 x ncclFloat32)"),
    "threads count": ("ncclAllReduce(3 x ncclFloat32, ncclSum)", "ncclAllReduce(4 x ncclFloat32, ncclSum)"),
    "threads type": ("ncclAllReduce(4 x ncclFloat32, ncclSum)", "ncclAllReduce(4 x ncclInt32, ncclSum)"),
    "threads reduction": ("ncclAllReduce(4 x ncclFloat32, ncclSum)", "ncclAllReduce(4 x ncclFloat32, ncclProd)"),
    "threads root": ("ncclBcast(4 x ncclFloat32, root 0)", "ncclBcast(4 x ncclFloat32, root 1)"),
    "threads message": ("ncclSend(3 x ncclFloat32)", "ncclRecv(4 x ncclFloat32)"),
}
DEPARTURES = {"killed": "ended", "exited": "ended", "Destroy": "destroyed its", "Abort": "aborted its"}
BAD_STARTS = {"device": "ranks 0 and 1 both use GPU 0", "rank": "with one id claim rank 0", "size": "(3 ranks)"}
FINDINGS = {
    "checked early": ("race: ", "ncclAllReduce in stream 1"),
    "checked group": ("race: ncclAllReduce in a group in stream 1",),
    "checked no_barrier": ("race: a fill",),
    "checked overrun": ("out-of-bounds: in a library, ncclAllReduce reads 20 bytes of the send buffer",),
    "checked overflow": ("overflow: in ncclAllReduce", "first at [1]"),
    "sharded hurries": ("race: a free in stream 1 frees",),
    "unwritten": ("uninitialized: a copy brings 16 bytes", "from offset 16"),
}


@pytest.fixture
def ranks(execute, tmp_path):
    """Run programs in one session. Return its result, and by program, the sorted lines of output and the messages."""

    def run(lines, *options):
        done = execute("--devices", "4", *options, sys.executable, DATA / "programs/ranks.py", *lines, cwd=tmp_path)
        printed = {line: sorted((tmp_path / f"{line}.out").read_text().splitlines()) for line in lines}
        said = {line: " ".join((tmp_path / f"{line}.err").read_text().split()) for line in lines}
        assert not [text for text in said.values() if "Traceback" in text]
        return done, printed, said

    return run


def test_correct_programs_get_their_results_and_no_finding(ranks):
    done, printed, said = ranks([*CORRECT, "checked barrier"], "--check")
    assert printed == {line: ["ok"] * count for line, count in CORRECT.items()} | {"checked barrier": ["0 0 0"]}
    assert done.returncode == 0, said


def test_ranks_that_disagree_get_a_finding_and_fail(ranks):
    done, printed, said = ranks([f"mismatch {line}" for line in MISMATCHES], "--check")
    for line, calls in MISMATCHES.items():
        text = said[f"mismatch {line}"]
        assert printed[f"mismatch {line}"] == [f"rank {rank} {TIMED_OUT} {INVALID_USAGE}" for rank in range(2)]
        assert "rank-mismatch: " in text and "ranks.py" in text
        assert all(f"rank {rank} calls {call}" in text for rank, call in enumerate(calls))
    assert done.returncode == 1


def test_a_wait_for_a_rank_that_has_gone_fails_unless_the_others_shrink(ranks):
    _, printed, said = ranks(["absent", "survivors", *(f"gone {how}" for how in DEPARTURES)])
    for how, reason in DEPARTURES.items():
        assert printed[f"gone {how}"] == [f"rank 0 {TIMED_OUT} {REMOTE_ERROR}"]
        waits = "deadlock: rank 0 waits in ncclAllReduce(4 x ncclFloat32, ncclSum) for rank 1"
        assert f"{waits}, which has {reason}" in said[f"gone {how}"]
    assert printed["absent"] == [f"rank 0 {REMOTE_ERROR}", "rank 1 0"] and "never joined, has ended" in said["absent"]
    assert printed["survivors"] == ["2.0", "2.0"]


def test_ranks_that_wait_for_each_other_are_a_deadlock(ranks):
    done, printed, said = ranks(["ring processes", "crossed processes", "forgotten"], "--check")
    for rank, line in zip(range(3), printed["ring processes"], strict=True):
        assert line.startswith(f"rank {rank} {TIMED_OUT}")
        assert f"rank {rank} waits in ncclSend(4 x ncclFloat32) for rank {(rank + 1) % 3}" in said["ring processes"]
    assert printed["crossed processes"] == ["rank 0 0", "rank 1 0"]
    assert "of communicator B waits in ncclAllReduce" in said["crossed processes"]
    assert printed["forgotten"] == [f"rank 0 {TIMED_OUT} {INVALID_USAGE}"]
    assert "for rank 1, which can't make its call" in said["forgotten"] and done.returncode == 1


def test_bad_arguments_and_other_functions_are_refused(ranks):
    done, printed, said = ranks(["refusals", *(f"joining {what}" for what in BAD_STARTS)])
    for what, message in BAD_STARTS.items():
        assert printed[f"joining {what}"] == [str(INVALID_USAGE)] and message in said[f"joining {what}"]
    assert printed["refusals"] == sorted(["4 4 4 4 4", "1 2", "1", "5", "5"])
    assert done.returncode == 2 and "ncclDevCommCreate is not supported" in done.stderr


def test_a_collective_is_checked_like_any_command(ranks):
    done, _, said = ranks(FINDINGS, "--check", "--floats")
    for line, words in FINDINGS.items():
        assert all(each in said[line] for each in words), said[line]
    assert done.returncode == 1


def test_a_collective_is_named_as_lacking_a_time(ranks):
    done, printed, _ = ranks(["graphs threads"], "--time")
    assert (done.returncode, printed["graphs threads"]) == (0, ["ok", "ok"])
    assert "ncclAllReduce (not validated for this function, whose work is not timed)" in done.stderr


def waiting(process, communicator, *peers, quiet=True, host=Host.ACTS, queued=()):
    """A process with one wait in a stream. Each rank has the number of its process."""
    wait = WaitState(0, communicator, process, True, [("call", peer, peer) for peer in peers])
    return ProcessState([wait], quiet, host, [(name, process) for name in (communicator, *queued)])


@pytest.mark.parametrize(
    ("peer", "is_deadlock"),
    [
        (waiting(1, "a", 0, quiet=False), True),
        (waiting(1, "a", 2), False),
        (waiting(1, "a", 2, 0), True),
        (waiting(1, "b", 0), False),
        (waiting(1, "b", 0, host=Host.PARTLY_WAITS), False),
        (waiting(1, "b", 0, host=Host.WAITS), True),
        (waiting(1, "b", 0, host=Host.WAITS, quiet=False), False),
        (waiting(1, "b", 0, queued="a"), True),
        (waiting(1, "b", 0, queued="a", quiet=False), False),
        (waiting(1, "b", 2, host=Host.WAITS), False),
    ],
)
def test_a_cycle_needs_a_peer_that_nothing_else_can_bring(peer, is_deadlock):
    states = {0: waiting(0, "a", 1, host=Host.WAITS), 1: peer}
    assert list(deadlocks.cycle(states, (0, 0))) == [(0, 0), (1, 0)] * is_deadlock
