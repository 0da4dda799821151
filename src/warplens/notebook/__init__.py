"""The IPython extension, which `%load_ext warplens` loads. It adds the cell magics `%%cuda` and `%%sass`."""

from typing import Any


def load_ipython_extension(shell: Any) -> None:
    from warplens.notebook.magics import CellMagics

    magics = CellMagics(shell)
    for name in ("cuda", "sass"):
        shell.register_magic_function(getattr(magics, name), "cell", name)
