"""Hand the memory that a program allocates to a launch that is already running with a table of windows of its own."""

import time
from collections import deque
from collections.abc import Callable

from warplens.launch.memory.address_space import Buffer

_WAIT_SECONDS = 0.0002


class LateBuffers:
    """A queue from the program's threads to the one thread that runs a launch.

    The tables can change only while the kernel is paused. So an allocation does not return to the program, which may
    pass it to the kernel at once, until the kernel can't run on without taking it first.
    """

    def __init__(self) -> None:
        self._waiting = deque[Buffer]()
        self._is_running = False

    def add(self, buffer: Buffer) -> None:
        self._waiting.append(buffer)
        while self._is_running and self._waiting:
            time.sleep(_WAIT_SECONDS)

    def run(self, adopt: Callable[[list[Buffer]], None], enter: Callable[[int], int], worker: int) -> int:
        """Pass the new buffers to `adopt`, and then call `enter`, which runs a worker for a short while."""
        self._is_running = True
        try:
            if buffers := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                adopt(buffers)
            return enter(worker)
        finally:
            self._is_running = False
