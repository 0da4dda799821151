"""`record`, and the `Recording` that it returns."""

import bisect
import contextlib
import fnmatch
import functools
import itertools
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Self, overload

from rich.text import Text

from warplens.api import listeners
from warplens.api.keeping import Keeper, TooLarge
from warplens.api.listeners import PendingLaunch
from warplens.api.loaded import LoadedKernel
from warplens.api.recorded import RecordedLaunch
from warplens.errors import InputError
from warplens.launch.request import whole_number
from warplens.views import launch_table, notebook
from warplens.views.terminal import counted

DEFAULT_LIMIT = 1 << 30
_NOT_THE_GPU = (
    "no launch was recorded, and warplens is not the GPU of this process: call `warplens.install()` before importing "
    "PyTorch or another CUDA library, or run the program under `warplens exec`"
)


def record(kernels: str = "*", *, limit: int = DEFAULT_LIMIT, all_memory: bool = False) -> "Recording":
    """Keep the launches that are made inside a `with` statement, each with its memory as it was before it ran.

    `kernels` is a glob that chooses kernels by name. `limit` bounds the bytes that all the launches take together.
    With `all_memory`, a launch keeps every allocation, and not only those that its pointers lead to.
    """
    if not isinstance(kernels, str):
        raise InputError(f"kernels is {kernels!r}; expected a pattern such as 'attention*'")
    return Recording(_Recorder(kernels, Keeper(whole_number("limit", limit, 1, 1 << 62), all_memory)))


class _Recorder:
    """The listener behind a `Recording`. Launches arrive on their streams' threads, and are listed as submitted."""

    def __init__(self, pattern: str, keeper: Keeper) -> None:
        self.keeper = keeper
        self.launches: list[RecordedLaunch] = []
        self.omitted = 0
        self.library_calls = Counter[str]()
        self.has_seen_launch = False
        self._pattern = pattern
        self._numbers = itertools.count()
        self._submitted: list[int] = []
        self._waits: set[Callable[[], None]] = set()
        self._lock = threading.Lock()

    def expect(self, kernel: LoadedKernel, wait: Callable[[], None]) -> Callable[[PendingLaunch], None] | None:
        self.has_seen_launch = True
        names = (kernel.name, kernel.name.partition("<")[0].rpartition("::")[2])
        if not any(fnmatch.fnmatchcase(name, self._pattern) for name in names):
            return None
        self._waits.add(wait)
        return functools.partial(self._keep, next(self._numbers))

    def note_library_call(self, name: str) -> None:
        self.library_calls[name] += 1

    def _keep(self, number: int, pending: PendingLaunch) -> None:
        """Keep a launch. Once one has not fitted, no later one is kept, so that the list has no gaps."""
        with self._lock:
            launch = None
            with contextlib.suppress(TooLarge):
                launch = None if self.omitted else RecordedLaunch(self.keeper.keep(pending))
            if not launch:
                self.omitted += 1
                return
            position = bisect.bisect(self._submitted, number)
            self._submitted.insert(position, number)
            self.launches.insert(position, launch)

    def wait(self) -> None:
        """Wait until the launches that were submitted have run."""
        while self._waits:
            self._waits.pop()()


class Recording(notebook.ShownAsLines, Sequence[RecordedLaunch]):
    """The launches that were made inside a `with` statement, in order. Print it, or show it in a notebook."""

    def __init__(self, internal: _Recorder) -> None:
        self.internal = internal

    def __enter__(self) -> Self:
        if self.internal in listeners.active:
            raise InputError("this recording is already in progress")
        listeners.active.append(self.internal)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        listeners.active.remove(self.internal)
        if not (kind or self.internal.has_seen_launch or "warplens.dropin.entry" in sys.modules):
            warnings.warn(_NOT_THE_GPU, stacklevel=2)

    @property
    def omitted(self) -> int:
        """The number of launches that were left out because the limit had been reached."""
        self.internal.wait()
        return self.internal.omitted

    def _launches(self) -> list[RecordedLaunch]:
        if self.omitted:
            warnings.warn(self._omission(), stacklevel=3)
        return self.internal.launches

    def _omission(self) -> str:
        return (
            f"the recording lacks its last {counted(self.omitted, 'launch')}, which did not fit in its limit of "
            f"{self.internal.keeper.limit:,} bytes; choose kernels with a pattern, or raise `limit`"
        )

    def __len__(self) -> int:
        return len(self._launches())

    def __iter__(self) -> Iterator[RecordedLaunch]:
        return iter(self._launches())

    @overload
    def __getitem__(self, index: int) -> RecordedLaunch: ...
    @overload
    def __getitem__(self, index: slice) -> list[RecordedLaunch]: ...
    def __getitem__(self, index: int | slice) -> RecordedLaunch | list[RecordedLaunch]:
        return self._launches()[index]

    def _lines(self) -> Iterator[Text]:
        notes = [self._omission()] if self.omitted else []
        if calls := self.internal.library_calls:
            served = ", ".join(f"{name} ({count:,})" for name, count in calls.items())
            notes.append(f"stand-ins served these calls, which therefore launched no kernel: {served}")
        return launch_table.lines([launch.internal.manifest for launch in self.internal.launches], notes)

    def __repr__(self) -> str:
        return str(self)
