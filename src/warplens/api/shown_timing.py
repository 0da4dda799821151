"""The prediction that `Kernel.time` returns. It is apart from the other results, which need no timing model."""

from collections.abc import Iterator

from rich.text import Text

from warplens.timing.prediction import Timing
from warplens.views import notebook, timing


class ShownTiming(notebook.ShownAsLines, Timing):
    """A prediction that prints as `warplens time` does."""

    def _lines(self) -> Iterator[Text]:
        return timing.lines(self)
