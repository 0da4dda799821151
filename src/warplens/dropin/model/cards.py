"""The identity of each simulated GPU, which is the same in all processes, and which of them a process can see."""

import re
import uuid
from typing import NamedTuple

from warplens.program.arch import Arch

DRIVER_VERSION = "580.00"
"""Programs compare this number. Branch 580 is the first that runs CUDA 13."""
PCIE_GENERATION, PCIE_WIDTH = 5, 16
"""The link is an H100's, like the attributes that an architecture does not settle."""


class Card(NamedTuple):
    """A GPU as NVML numbers it. CUDA's ordinals count the cards in `CUDA_VISIBLE_DEVICES`, in that list's order."""

    number: int

    @property
    def uuid(self) -> bytes:
        return f"warplens-device{self.number:x}".encode()

    @property
    def uuid_text(self) -> str:
        return f"GPU-{uuid.UUID(bytes=self.uuid)}"

    def bus(self, domain_digits: int = 4) -> str:
        """Return the PCI address. CUDA writes its domain with four digits, and NVML with eight."""
        return f"{0:0{domain_digits}}:{self.number:02X}:00.0"


def device_name(arch: Arch) -> str:
    return f"warplens {arch}"


def product_name(arch: Arch) -> str:
    """Return the name that NVML and `nvidia-smi` give."""
    return f"{device_name(arch)} (simulated)"


def at_bus(address: str) -> Card | None:
    """Return the card that a PCI address would belong to, or None if the text is no such address."""
    found = re.fullmatch(r"(?:0+:)?([0-9a-fA-F]+):0+(?:\.0)?", address)
    return Card(int(found[1], 16)) if found else None


def named(name: str, present: int) -> Card | None:
    """Return the card that has a number, or the only one whose UUID begins with a text."""
    cards = map(Card, range(present))
    found = [
        card for card in cards if name == str(card.number) or name[:4] == "GPU-" and card.uuid_text.startswith(name)
    ]
    return found[0] if len(found) == 1 else None


def visible(listed: str | None, present: int) -> list[Card]:
    """Return the cards in a value of `CUDA_VISIBLE_DEVICES`. The list ends at the first unknown or repeated one."""
    if listed is None:
        return list(map(Card, range(present)))
    cards: list[Card] = []
    for name in listed.split(","):
        card = named(name.strip(), present)
        if card is None or card in cards:
            break
        cards.append(card)
    return cards
