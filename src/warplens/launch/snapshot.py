"""Save and restore a launch's memory, so that the launch can be run again."""

from warplens.launch.launch import Launch


class Snapshot:
    """A copy of a launch's buffers, of their undefined bits and of its module's variables."""

    def __init__(self, launch: Launch) -> None:
        memories = [*(buffer.bytes for buffer in launch.space.buffers), *launch.memory.windows.values()]
        memories += (buffer.definedness.memory for buffer in launch.space.buffers if buffer.definedness)
        self._copies = [(memory, memory.copy()) for memory in memories]

    def restore(self) -> None:
        for memory, copy in self._copies:
            memory[:] = copy
