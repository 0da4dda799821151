"""Act on a module of the program as soon as it has been imported, before the code that imports it goes on."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType

Action = Callable[[ModuleType], None]


class _Finder:
    """A finder that gives one module a loader which ends with an action."""

    def __init__(self, name: str, action: Action) -> None:
        self._name = name
        self._action = action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Action) -> None:
    """Call `action` with a module now if it has been imported, and otherwise once it is."""
    if module := sys.modules.get(name):
        action(module)
    else:
        sys.meta_path.insert(0, _Finder(name, action))


def after_initialization(path: str, action: Action) -> None:
    """Call `action` with the extension module whose file is being loaded just now, once its body has run.

    The module has been found already, so no finder would be asked about it.
    """
    execute = ExtensionFileLoader.exec_module

    def execute_and_act(self: ExtensionFileLoader, module: ModuleType) -> None:
        execute(self, module)
        if self.path == path:
            ExtensionFileLoader.exec_module = execute  # type: ignore[method-assign]
            action(module)

    ExtensionFileLoader.exec_module = execute_and_act  # type: ignore[method-assign]
