"""Compact text for a warp's lanes and their values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from warplens.program.arch import WARP_SIZE
from warplens.tracing.steps import Step

RUNNING = "█"
GUARDED = "░"
WAITING = "·"
EXITED = "x"
ABSENT = " "
STYLES = {RUNNING: "green", GUARDED: "yellow", WAITING: "blue", EXITED: "dim", ABSENT: ""}
MEANINGS = {RUNNING: "running", GUARDED: "guard is false", WAITING: "waiting on another path", EXITED: "exited"}
FORMATS = ("auto", "hex", "int", "float")


def marks(step: Step) -> str:
    """Return a character for each lane, which shows its state at a step."""
    threads = step.internal.decoder.launch.threads - WARP_SIZE * step.warp
    masks = ((step.executed, RUNNING), (step.active, GUARDED), (step.alive, WAITING), ((1 << threads) - 1, EXITED))
    return "".join(next((mark for mask, mark in masks if mask >> lane & 1), ABSENT) for lane in range(WARP_SIZE))


def strip(lanes: str) -> Text:
    """Colour the lanes' characters and group them in eights. Lane 0 is on the left."""
    text = Text(" ".join(lanes[start : start + 8] for start in range(0, WARP_SIZE, 8)))
    for mark in MEANINGS:
        text.highlight_regex(f"{mark}+", STYLES[mark])
    return text


def legend() -> Text:
    return Text("  ").join(Text.assemble((mark, STYLES[mark]), f" {meaning}") for mark, meaning in MEANINGS.items())


def likely_format(words: NDArray[Any]) -> str:
    """Guess a format, since registers have no types: integers if small, floats if of ordinary magnitude, else hex."""
    if (np.abs(words.view(np.int32).astype(np.int64)) < 1 << 23).all():
        return "int"
    return "float" if ((words << 1 == 0) | ((words >> 23 & 0xFF) - 100 < 55)).all() else "hex"


def _exact(number: np.float32) -> str:
    """Return the shortest text that identifies this float. A NaN is shown by its bits."""
    text = str(number)
    return hex(number.view(np.uint32)) if text == "nan" else text[:-1] if text.endswith(".0") else text


def formatted(values: NDArray[Any], format: str = "auto") -> list[str]:
    """Return the text of each value, in one of `FORMATS`."""
    if values.dtype == bool:
        return [str(int(value)) for value in values]
    format = likely_format(values) if format == "auto" else format
    if format == "float":
        return [_exact(number) for number in values.view(np.float32)]
    return list(map(str, values.view(np.int32).tolist()) if format == "int" else map(hex, values.tolist()))


def of_lanes(values: NDArray[Any], lanes: int) -> NDArray[Any]:
    """Return the values of the lanes in a mask."""
    return np.asarray(values[lanes >> np.arange(WARP_SIZE) & 1 != 0])


def summary(values: NDArray[Any], lanes: int, format: str = "auto", most: int = 4) -> str:
    """Summarize some lanes' values: one if all are equal, the ends of an arithmetic progression, or the first few."""
    chosen = of_lanes(values, lanes)
    texts = formatted(chosen, format)
    if len(set(chosen.tolist())) == 1:
        return texts[0]
    if values.dtype == bool:
        return f"{int(np.packbits(values, bitorder='little').view(np.uint32)[0]) & lanes:#010x}"
    if len(texts) > most and len(set(np.diff(chosen).tolist())) == 1:
        return f"{texts[0]} {texts[1]} … {texts[-1]}"
    return " ".join(texts[:most]) + " …" * (len(texts) > most)


def numbers(lanes: int) -> str:
    """Format a mask as a list of lanes such as `0-3,8`, or in hexadecimal if it has more than three runs."""
    runs = []
    lane = 0
    while lanes >> lane:
        length = next(count for count in range(WARP_SIZE + 1) if not lanes >> lane + count & 1)
        if length:
            runs.append(f"{lane}-{lane + length - 1}" if length > 1 else str(lane))
        lane += length + 1
    return ",".join(runs) if len(runs) <= 3 else f"{lanes:#010x}"
