"""The recorder of this process's coverage. Without coverage, none of the `coverage` package is imported."""

import functools
from typing import TYPE_CHECKING

from warplens.dropin.session import settings

if TYPE_CHECKING:
    from warplens.coverage.folder import Recorder


@functools.cache
def recorder() -> "Recorder | None":
    if not (folder := settings().coverage):
        return None
    from warplens.coverage.folder import Recorder

    return Recorder(folder)
