"""Write what a kernel printed, byte for byte."""

from typing import TextIO


def as_bytes(text: str) -> bytes:
    """Recover the bytes that a kernel printed from their text."""
    return text.encode(errors="surrogateescape")


def write_unchanged(stream: TextIO, text: str) -> None:
    """Write a kernel's bytes past the stream's encoding, unless the stream takes only text, as a notebook's does."""
    if hasattr(stream, "buffer"):
        stream.flush()
        stream.buffer.write(as_bytes(text))
        stream.buffer.flush()
    else:
        stream.write(as_bytes(text).decode(errors="replace"))
