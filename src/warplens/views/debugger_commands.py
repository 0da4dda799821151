"""The debugger's commands, which follow gdb's."""

import itertools
import re
from collections.abc import Callable, Iterable

from warplens.errors import InputError
from warplens.launch.arguments.fragments import register_named
from warplens.launch.request import whole_number
from warplens.tracing import coordinates
from warplens.tracing.backtrace import Frame
from warplens.tracing.cursor import Interrupted
from warplens.tracing.debugger import Debugger
from warplens.tracing.locating import LaunchFinding
from warplens.views import debugger_panes, lanes, variables
from warplens.views.sources import Sources
from warplens.views.terminal import WIDTH, clipped

HELP = """step [N], reverse-step [N]      instructions of this warp
next, reverse-next              source lines
continue, reverse-continue      to a breakpoint; Ctrl-C interrupts
bt, frame N, up, down, finish   the stack of functions, and leaving one
until 0x70                      until this warp is there
break 0x70 | 12 | file.cu:12    at an address or a line
break diverge | findings        where lanes part; at what `check` finds
finding [0x70], other           go to a finding; to a race's other side
watch arg0[3] | shared          before a write (to a word)
break ... if R4 == 3 && P0      only if so in an active lane
delete N, info [findings]       breakpoints, or all findings
origin R4 [LANE]                go to what wrote a value
print R4 | i | p.x | data[i]    a register's lanes, or with -G a variable's
info locals                     with -G, all of the frame's variables
x arg0[16] | shared | local     show memory (from a word)
warp N, block N                 look elsewhere
format auto|hex|int|float, run, quit"""
_REGISTER = re.compile(r"U?[RP]\d+|B\d+|CC")
_ABBREVIATIONS = {"s": "step", "si": "step", "stepi": "step", "rs": "reverse-step", "rsi": "reverse-step", "n": "next"}
_ABBREVIATIONS |= {
    "rn": "reverse-next",
    "c": "continue",
    "rc": "reverse-continue",
    "b": "break",
    "d": "delete",
    "i": "info",
}
_ABBREVIATIONS |= {"p": "print", "r": "run", "o": "origin", "h": "help", "reverse-stepi": "reverse-step"}
_ABBREVIATIONS |= {"backtrace": "bt", "where": "bt", "fin": "finish", "f": "frame"}
_MOST_WORDS = {"origin": 2, "print": 99} | dict.fromkeys(("bt", "finish", "up", "down", "other"), 0)
_MOST_WORDS |= dict.fromkeys(("next", "reverse-next", "continue", "reverse-continue", "run"), 0)


_COMMANDS = {*_MOST_WORDS, "step", "reverse-step", "until", "warp", "block", "finding", "break", "watch", "delete"}
_COMMANDS |= {"info", "x", "format", "help", "frame"}


def is_command(line: str) -> bool:
    """Whether a line is a command and no expression. A lone letter, such as `i` or `x`, is taken for a variable."""
    name = line.partition(" ")[0]
    return len(line) > 1 and _ABBREVIATIONS.get(name, name) in _COMMANDS


def describe_finding(finding: LaunchFinding) -> str:
    return f"{finding.kind}: {finding.message}" + (f"\nhelp: {finding.remedy}" if finding.remedy else "")


def _number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise InputError(f"expected a number, not {text!r}") from None


def _parse_memory(text: str) -> tuple[str, int | None]:
    """Parse `name` or `name[word]` into the name of some memory and a byte offset."""
    if not (found := re.fullmatch(r"([^][]+)(?:\[(\w+)\])?", text)):
        raise InputError(f"expected memory such as arg0, arg0[3] or shared, not {text!r}")
    return found[1], None if found[2] is None else 4 * _number(found[2])


class Commands:
    """Runs command lines on a debugger, and remembers the format, the frame and the memory that the user has chosen."""

    def __init__(self, debugger: Debugger, sources: Sources | None = None) -> None:
        self.sources = sources or Sources({})
        self.debugger = debugger
        self.format = "auto"
        self.frame = 0
        self.memory = next(iter(debugger.internal.memories.areas), ""), 0

    def run(self, line: str) -> str:
        """Run one command line, and return the reply to show."""
        command, *conditions = re.split(r"\s+if\b\s*", line.strip(), maxsplit=1)
        name, *words = command.split()
        name = _ABBREVIATIONS.get(name, name)
        debugger = self.debugger
        first = " ".join(words) if name == "print" else words[0] if words else ""
        moves: dict[str, Callable[[], object]] = {
            "step": lambda: debugger.step(_number(first or "1")),
            "reverse-step": lambda: debugger.back(_number(first or "1")),
            "next": debugger.next_line,
            "reverse-next": lambda: debugger.next_line(reverse=True),
            "continue": debugger.resume,
            "reverse-continue": lambda: debugger.resume(reverse=True),
            "until": lambda: debugger.until(_number(first)),
            "finish": lambda: debugger.finish(self.frame),
            "run": debugger.restart,
            "origin": lambda: debugger.origin(first, _number(words[1]) if words[1:] else None),
            "warp": lambda: debugger.select(_number(first)),
            "block": lambda: debugger.select(0, _number(first)),
            "finding": lambda: self._go_to_finding(first),
            "other": self._go_to_other_side,
        }
        breaks = {"break": self._break, "watch": self._watch}
        others = {"delete": self._delete, "info": self._info, "print": self._print, "x": self._examine}
        others |= {"format": self._format, "help": lambda word: HELP, "bt": self._backtrace}
        others |= {"frame": lambda word: self._select(_number(word or str(self.frame)))}
        others |= {"up": lambda word: self._select(self.frame + 1), "down": lambda word: self._select(self.frame - 1)}
        if name not in _COMMANDS:
            raise InputError(f"there is no command {name!r}; try help")
        if unused := words[_MOST_WORDS.get(name, 1) :] or (["if"] if conditions and name not in breaks else []):
            raise InputError(f"{name} does not take {' '.join(unused)!r}; try help")
        if name in moves:
            try:
                moves[name]()
            except Interrupted:
                debugger.reason = "interrupted"
            self.frame = 0
            return debugger.reason
        if name in others:
            return others[name](first)
        number = breaks[name](first)
        try:
            for text in conditions:
                debugger.condition(number, text)
        except InputError:
            debugger.delete(number)
            raise
        return self._added(number)

    def _go_to_finding(self, word: str) -> None:
        """Go to the finding after the current one, or with an address to one there, in this warp if it has one."""
        debugger = self.debugger
        found = debugger.findings()
        numbers = [number for number, finding in enumerate(found) if finding.sides]
        if word:
            numbers = [number for number in numbers if found[number].address == _number(word)]
            own = [number for number in numbers if found[number].sides[0][1:3] == debugger.internal.warp]
            numbers = own or numbers
        elif debugger.internal.has_moved and (here := debugger.findings_here):
            numbers = [number for number in numbers if number > found.index(here[-1])] or numbers
        if not numbers:
            raise InputError(f"no step of this launch has a finding{f' at {word}' if word else ''}")
        self._show_finding(numbers[0], side=0)

    def _go_to_other_side(self) -> None:
        cursor = self.debugger.internal
        here = cursor.next_of(cursor.warp)
        for number, (finding, moments) in enumerate(cursor.located or ()):
            if len(finding.sides) > 1 and here is not None and here in moments:
                return self._show_finding(number, side=1 - moments.index(here))
        raise InputError("this step is no side of a race; `finding` goes to one")

    def _show_finding(self, number: int, side: int) -> None:
        self.debugger.go_to_finding(number, side)
        finding = self.debugger.findings()[number]
        hint = "\n`:other` goes to the other access" if len(finding.sides) > 1 else ""
        self.debugger.reason = describe_finding(finding) + hint

    def _break(self, word: str) -> int:
        debugger = self.debugger
        file, _, line = word.rpartition(":")
        if word == "diverge":
            return debugger.break_on_divergence()
        if word == "findings":
            return debugger.break_on_findings()
        if word.lstrip("*").startswith("0x"):
            return debugger.break_at(_number(word.lstrip("*")))
        return debugger.break_at_line(_number(line), file)

    def _watch(self, word: str) -> int:
        name, offset = _parse_memory(word)
        return self.debugger.break_on_write(name, offset or 0, None if offset is None else 4)

    def _added(self, number: int) -> str:
        return f"breakpoint {number}: {self.debugger.breakpoints[number]}"

    def _delete(self, word: str) -> str:
        for number in [_number(word)] if word else self.debugger.breakpoints:
            self.debugger.delete(number)
        return self._info("")

    def _frame(self, number: int, frame: Frame) -> str:
        """Format one line of a backtrace."""
        place = f" at {frame.source}  {self.sources.text(frame.source)}" if frame.source else ""
        function = (
            f"{frame.function} (inlined)".lstrip() if frame.inlined else f"{frame.address:#x} in {frame.function}"
        )
        return clipped(f"{'▶' if number == self.frame else ' '}#{number} {function}{place}".rstrip(), 2 * WIDTH)

    def _backtrace(self, word: str) -> str:
        return "\n".join(itertools.starmap(self._frame, enumerate(self.debugger.backtrace())))

    def _select(self, number: int) -> str:
        """Select a frame of the stack, and describe it."""
        frames = self.debugger.backtrace()
        self.frame = whole_number("the frame", number, 0, len(frames) - 1)
        return self._frame(number, frames[number])

    def _described(self, names: Iterable[str]) -> str:
        """Format the values of some variables of the selected frame."""
        cursor = self.debugger.internal
        visible = cursor.variables(self.frame)
        return "\n".join(variables.described(name, visible.find(name), cursor.stack()[1]) for name in names)

    def _info(self, word: str) -> str:
        if word in ("locals", "args"):
            if not self.debugger.internal.launch.kernel.debug.functions:
                raise InputError("variables need a build with -G, as in `-X -G`")
            return self._described(self.debugger.locals(self.frame)) or "this frame has no variables"
        if word == "findings":
            rows = (f"{each.address:#x}  {each.kind}: {each.message}" for each in self.debugger.findings())
            return "\n".join(rows) or "no findings"
        if not "breakpoints".startswith(word):
            raise InputError(f"expected info, info breakpoints, info findings or info locals, not info {word}")
        return "; ".join(map(self._added, self.debugger.breakpoints)) or "no breakpoints"

    def _print(self, word: str) -> str:
        """Format a register or a variable. A variable such as `r0` hides the register, which is then written `$R0`."""
        name = word.upper().lstrip("$")
        debugger = self.debugger
        debug = debugger.internal.launch.kernel.debug
        step = debugger.current
        is_variable = debug.functions and step and word in debugger.internal.variables(self.frame)
        if not is_variable and word in coordinates.NAMES:
            numbers = coordinates.by_lane(word, debugger.internal.launch, *debugger.internal.warp)
            return f"{word} = {' '.join(map(str, numbers))}"
        if is_variable or not _REGISTER.fullmatch(name):
            return self._described([word])
        if (values := debugger.registers().get(name)) is None:
            raise InputError(f"nothing has written {word!r}")
        held = ", ".join(debug.held_by(register_named(name), step.address)) if step else ""
        return f"{name}{f' ({held})' if held else ''} = {' '.join(lanes.formatted(values, self.format))}"

    def _examine(self, word: str) -> str:
        """Point the memory pane at a place, after checking that the place exists."""
        name, offset = _parse_memory(word)
        self.debugger.memory(name, offset=offset or 0, count=1)
        self.memory = name, offset or 0
        return ""

    def memory_text(self) -> str:
        """Format the memory that `x` has chosen, for an interface that has no pane for it."""
        return debugger_panes.memory(self.debugger, *self.memory, 0, self.format, WIDTH).plain

    def _format(self, word: str) -> str:
        if word not in lanes.FORMATS:
            raise InputError(f"expected one of {', '.join(lanes.FORMATS)}")
        self.format = word
        return f"format: {word}"
