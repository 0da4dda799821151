"""The `Explanation` that `Kernel.explain` returns."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from warplens.analysis.dependencies import Dependency
from warplens.analysis.explanation import ExplainedInstruction
from warplens.analysis.occupancy import Occupancy
from warplens.views import editable, notebook, sentences
from warplens.views import explanation as view
from warplens.views.reading import pseudocode
from warplens.views.reading.explainer import Explainer


class Explanation:
    """What a kernel computes, its dependencies, live ranges and occupancy. Print it, or show it in Jupyter."""

    def __init__(self, explainer: Explainer, page: Callable[[], str]) -> None:
        self._analysis = explainer.analysis
        self._explainer = explainer
        self._page = page

    @property
    def instructions(self) -> list[ExplainedInstruction]:
        """The kernel's instructions. Each has `address`, `text`, `live`, `depends` and `overwrites`."""
        return self._analysis.lines

    @property
    def registers(self) -> int:
        return self._analysis.registers

    @property
    def occupancy(self) -> Occupancy:
        return self._analysis.occupancy

    def why(self, address: int) -> str:
        """In plain sentences, what the instruction at an address computes, and what it waits for."""
        return "\n".join(sentences.why(self._explainer, self._analysis.line(address)))

    def computes(self, address: int) -> str:
        """What the instruction at an address does with its operands, such as `R0 = R1 ^ R2 ^ R3`."""
        return self._explainer.computes(self._analysis.line(address).instruction)

    def pseudocode(self) -> str:
        """The kernel as C-like text, for reading."""
        return "\n".join(pseudocode.lines(self._analysis)) + "\n"

    def editable(self) -> str:
        """A listing with control words that `warplens.loads` reads back."""
        return "\n".join(editable.lines(self._analysis.kernel)) + "\n"

    def as_dict(self) -> dict[str, Any]:
        """The data that `warplens explain --json` prints for one kernel."""
        analysis = self._analysis
        return {
            "name": analysis.name,
            "arch": str(analysis.kernel.arch),
            "registers": analysis.registers,
            "instructions": [
                _line_as_dict(line) | {"computes": self.computes(line.address)} for line in analysis.lines
            ],
            "constants": [
                {
                    "bank": slot.bank,
                    "offset": slot.offset,
                    "size": slot.size,
                    "name": slot.name,
                    "meaning": slot.meaning,
                }
                for slot in analysis.used_slots
            ],
            "idioms": [
                {"kind": idiom.kind, "addresses": list(idiom.addresses), "text": self._explainer.description(idiom)}
                for idiom in self._explainer.idioms
            ],
            "peaks": {file: {"live": count, "address": address} for file, (count, address) in analysis.peaks.items()},
            "occupancy": asdict(analysis.occupancy) | {"limiters": analysis.occupancy.limiters},
            "spills": asdict(analysis.spills),
            "carry_chains": [asdict(chain) for chain in analysis.carry_chains],
            "regions": [asdict(region) for region in analysis.regions],
            "collectives": [vars(found) | {"since": str(found.since)} for found in analysis.collectives],
            "coverage": {"instructions": len(analysis.lines), "analysed": len(analysis.facts.semantics)},
        }

    def __str__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in view.sections(self._explainer))

    def __repr__(self) -> str:
        return f"<warplens.Explanation of {self._analysis.name}>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return notebook.framed(self._page())


def _dependency_as_dict(found: Dependency) -> dict[str, Any]:
    return {"register": found.register, "producer": found.producer, "by": found.by} | (
        {"outside": True} if found.outside else {}
    )


def _line_as_dict(line: ExplainedInstruction) -> dict[str, Any]:
    instruction = line.instruction
    return {
        "address": line.address,
        "text": line.text,
        "live": line.live,
        "depends": [_dependency_as_dict(found) for found in line.depends],
        "overwrites": [_dependency_as_dict(found) | {"kind": found.kind} for found in line.overwrites],
        "control": instruction.control._asdict() if instruction.control else None,
        "hint": instruction.hint,
        "source": instruction.source._asdict() if instruction.source else None,
        "frames": [frame._asdict() for frame in instruction.frames],
        "not_modelled": line.refusal,
    }
