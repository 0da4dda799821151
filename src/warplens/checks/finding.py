"""A finding."""

from dataclasses import dataclass
from typing import Any

from warplens.program.instruction import SourceLine


@dataclass(frozen=True)
class Finding:
    """`address` is that of the instruction at fault. `related` has those of others that are part of the cause."""

    kind: str
    kernel: str
    address: int
    message: str
    remedy: str = ""
    source: SourceLine | None = None
    related: tuple[int, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        source = {"file": self.source.file, "line": self.source.line} if self.source else None
        keys = ("kind", "kernel", "address", "message", "remedy")
        return {key: getattr(self, key) for key in keys} | {"source": source, "related": list(self.related)}
