import os
import threading
import weakref

import pytest

from warplens.launch import threads


def test_jobs_that_wait_for_each_other_all_run():
    for _ in range(3):
        barrier = threading.Barrier(5, timeout=60)
        ends = [threads.start(barrier.wait) for _ in range(4)]
        barrier.wait()
        assert all(end.wait(60) for end in ends)


def test_an_idle_thread_does_not_keep_its_last_job():
    def job():
        pass

    reference = weakref.ref(job)
    assert threads.start(job).wait(60)
    del job
    assert reference() is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_starts_threads_of_its_own():
    assert threads.start(list).wait(60)
    if not (child := os.fork()):
        os._exit(0 if threads.start(list).wait(60) else 1)
    assert os.waitpid(child, 0)[1] == 0
