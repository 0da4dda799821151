"""The debugger's commands, which follow gdb's."""

import re
from collections.abc import Callable

from warplens.errors import InputError
from warplens.tracing.conditions import Condition
from warplens.tracing.debugger import Debugger
from warplens.views import lanes

HELP = """step [N], reverse-step [N]      instructions of this warp
next, reverse-next              source lines
continue, reverse-continue      to a breakpoint
until 0x70                      until this warp is there
break 0x70 | 12 | file.cu:12    at an address or a line
break diverge                   where lanes part
watch arg0[3] | shared          before a write (to a word)
break ... if R4 == 3 && P0      only if so in an active lane
delete N, info                  breakpoints
origin R4 [LANE]                go to what wrote a value
print R4                        a register's lanes
x arg0[16] | shared | local     show memory (from a word)
warp N, block N                 look elsewhere
format auto|hex|int|float, run, quit"""
_SHORT = {"s": "step", "si": "step", "stepi": "step", "rs": "reverse-step", "rsi": "reverse-step", "n": "next"}
_SHORT |= {"rn": "reverse-next", "c": "continue", "rc": "reverse-continue", "b": "break", "d": "delete", "i": "info"}
_SHORT |= {"p": "print", "r": "run", "o": "origin", "h": "help", "reverse-stepi": "reverse-step"}
_MOST_WORDS = {"origin": 2} | dict.fromkeys(("next", "reverse-next", "continue", "reverse-continue", "run"), 0)


def _number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise InputError(f"expected a number, not {text!r}") from None


def _place(text: str) -> tuple[str, int | None]:
    if not (found := re.fullmatch(r"([^][]+)(?:\[(\w+)\])?", text)):
        raise InputError(f"expected memory such as arg0, arg0[3] or shared, not {text!r}")
    return found[1], None if found[2] is None else 4 * _number(found[2])


class Commands:
    """Also holds what the user has chosen to look at."""

    def __init__(self, debugger: Debugger) -> None:
        self.debugger = debugger
        self.format = "auto"
        self.memory = next(iter(debugger.internal.memories.areas), ""), 0

    def run(self, line: str) -> str:
        """What to tell the user."""
        command, *conditions = re.split(r"\s+if\b\s*", line.strip(), maxsplit=1)
        name, *words = command.split()
        name = _SHORT.get(name, name)
        debugger = self.debugger
        first = words[0] if words else ""
        moves: dict[str, Callable[[], object]] = {
            "step": lambda: debugger.step(_number(first or "1")),
            "reverse-step": lambda: debugger.back(_number(first or "1")),
            "next": debugger.next_line,
            "reverse-next": lambda: debugger.next_line(reverse=True),
            "continue": debugger.resume,
            "reverse-continue": lambda: debugger.resume(reverse=True),
            "until": lambda: debugger.until(_number(first)),
            "run": debugger.restart,
            "origin": lambda: debugger.origin(first, _number(words[1]) if words[1:] else None),
            "warp": lambda: debugger.select(_number(first)),
            "block": lambda: debugger.select(0, _number(first)),
        }
        breaks = {"break": self._break, "watch": self._watch}
        others = {"delete": self._delete, "info": self._info, "print": self._print, "x": self._examine}
        others |= {"format": self._format, "help": lambda word: HELP}
        if name not in (*moves, *breaks, *others):
            raise InputError(f"there is no command {name!r}; try help")
        if unused := words[_MOST_WORDS.get(name, 1) :] or (["if"] if conditions and name not in breaks else []):
            raise InputError(f"{name} does not take {' '.join(unused)!r}; try help")
        if name in moves:
            moves[name]()
            return debugger.reason
        if name in others:
            return others[name](first)
        for text in conditions:
            Condition(text)  # One that can't be read must leave no breakpoint behind.
        number = breaks[name](first)
        for text in conditions:
            debugger.condition(number, text)
        return self._added(number)

    def _break(self, word: str) -> int:
        debugger = self.debugger
        file, _, line = word.rpartition(":")
        if word == "diverge":
            return debugger.break_on_divergence()
        if word.lstrip("*").startswith("0x"):
            return debugger.break_at(_number(word.lstrip("*")))
        return debugger.break_at_line(_number(line), file)

    def _watch(self, word: str) -> int:
        name, offset = _place(word)
        return self.debugger.break_on_write(name, offset or 0, None if offset is None else 4)

    def _added(self, number: int) -> str:
        return f"breakpoint {number}: {self.debugger.breakpoints[number]}"

    def _delete(self, word: str) -> str:
        for number in [_number(word)] if word else self.debugger.breakpoints:
            self.debugger.delete(number)
        return self._info("")

    def _info(self, word: str) -> str:
        return "; ".join(map(self._added, self.debugger.breakpoints)) or "no breakpoints"

    def _print(self, word: str) -> str:
        name = word.upper().lstrip("$")
        if (values := self.debugger.registers().get(name)) is None:
            raise InputError(f"nothing has written {word!r}")
        return f"{name} = {' '.join(lanes.formatted(values, self.format))}"

    def _examine(self, word: str) -> str:
        name, offset = _place(word)
        self.debugger.memory(name, offset=offset or 0, count=1)
        self.memory = name, offset or 0
        return ""

    def _format(self, word: str) -> str:
        if word not in lanes.FORMATS:
            raise InputError(f"expected one of {', '.join(lanes.FORMATS)}")
        self.format = word
        return f"format: {word}"
