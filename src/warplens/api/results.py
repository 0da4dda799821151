"""The results of the verbs, in forms that print as the command does and that show themselves in a notebook."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.text import Text

from warplens.checks.finding import Finding
from warplens.tracing.stats import Stats
from warplens.views import counts, findings, notebook
from warplens.views.terminal import counted, wrapped

if TYPE_CHECKING:
    from warplens.api.loaded import LoadedKernel


class Findings(notebook.ShownAsLines, list[Finding]):
    """A list of one kernel's findings. `notes` say what the check could not have found, and name unused rules."""

    def __init__(self, found: Iterable[Finding], kernel: "LoadedKernel", notes: Sequence[str] = ()) -> None:
        super().__init__(found)
        self.notes = list(notes)
        self._kernel = kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _lines(self) -> Iterator[Text]:
        for finding in self:
            yield from findings.lines(finding, self._kernel.info.code, self._kernel.sources)
        for note in self.notes:
            yield from wrapped(note, style="dim")
        yield Text(counted(len(self), "finding") if self else "no findings")


class ShownStats(notebook.ShownAsLines, Stats):
    """The counts of a launch."""

    def _lines(self) -> Iterator[Text]:
        return counts.lines(self)
