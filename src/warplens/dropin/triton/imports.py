"""Act on Triton's classes once they exist. Triton imports its backends before it defines them."""

import sys
from collections.abc import Callable
from typing import Any


class _Finder:
    """A finder that finds no module, and looks for the awaited classes at each import."""

    def __init__(self) -> None:
        self.awaited: dict[tuple[str, str], list[Callable[[Any], None]]] = {}

    def find_spec(self, *request: object) -> None:
        for module, name in list(self.awaited):
            if found := getattr(sys.modules.get(module), name, None):
                for action in self.awaited.pop((module, name), ()):
                    action(found)


_finder = _Finder()


def when_defined(module: str, name: str, action: Callable[[Any], None]) -> None:
    """Call `action` with a class of a module, at the first import after the class is defined."""
    _finder.awaited.setdefault((module, name), []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
