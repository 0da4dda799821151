"""Read any input into a `program`. The readers are imported on first use, since `exec` needs only the toolchain."""

from typing import TYPE_CHECKING

__all__ = ["Build", "read_bytes", "read_path", "read_text"]

if TYPE_CHECKING:
    from warplens.readers.cuda.build import Build
    from warplens.readers.inputs import read_bytes, read_path, read_text
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from warplens.readers import inputs

        return getattr(inputs, name)
