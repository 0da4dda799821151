"""Have PyTorch use its own kernels in place of cuDNN's, through its own switches.

Programs and test suites turn those back on, so the functions behind them are replaced as well.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_SWITCHES = ("_set_cudnn_enabled", "_set_sdp_use_cudnn")


class _Hook:
    """It finds no module. It only waits until PyTorch's core is loaded, and its `backends` are not yet."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "torch.backends":
            _hold_off(sys.modules["torch._C"])
        return None


def _hold_off(core: ModuleType) -> None:
    for name in _SWITCHES:
        if switch := getattr(core, name, None):
            switch(False)
            setattr(core, name, lambda wanted, switch=switch: switch(False))


def prefer_own_kernels() -> None:
    if "torch.backends" in sys.modules:
        _hold_off(sys.modules["torch._C"])
    else:
        sys.meta_path.insert(0, _Hook())
