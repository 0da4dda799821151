"""Write coverage as an LCOV tracefile, which the manual page of `geninfo` describes."""

from collections.abc import Iterator, Mapping

from warplens.coverage.files import FileCoverage


def text(files: Mapping[str, FileCoverage]) -> str:
    return "".join(f"{line}\n" for path in sorted(files) for line in _record(path, files[path]))


def _record(path: str, coverage: FileCoverage) -> Iterator[str]:
    yield "TN:"
    yield f"SF:{path}"
    functions = coverage.functions()
    yield from (f"FN:{function.line},{name}" for name, function in functions.items())
    yield from (f"FNDA:{function.threads},{name}" for name, function in functions.items())
    yield from _totals("FN", [function.threads for function in functions.values()])
    decisions = coverage.decisions()
    for line, listed in decisions.items():
        for block, sides in enumerate(listed):
            yield from (
                f"BRDA:{line},{block},{side},{count if any(sides) else '-'}" for side, count in enumerate(sides)
            )
    yield from _totals("BR", [count for listed in decisions.values() for sides in listed for count in sides])
    yield from (f"DA:{line},{count}" for line, count in sorted(coverage.lines.items()))
    yield from _totals("L", list(coverage.lines.values()))
    yield "end_of_record"


def _totals(kind: str, counts: list[int]) -> Iterator[str]:
    """Yield how many things of a kind were found, and how many were hit."""
    yield f"{kind}F:{len(counts)}"
    yield f"{kind}H:{sum(map(bool, counts))}"
