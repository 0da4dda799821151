"""The requests about one launch, each translated into calls of the `Debugger`."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from warplens.errors import Error, InputError
from warplens.tracing.cursor import Interrupted
from warplens.tracing.history import WarpName
from warplens.views import debugger_commands
from warplens.views.dap.code import LISTING, CodeView
from warplens.views.dap.connection import Connection, Message
from warplens.views.dap.values import ValueTree
from warplens.views.debugger_commands import Commands

FINDINGS_FILTER = "findings"
_CONSOLE_COMMANDS = "the debugger's own commands work in this console: try `help`"


class DebugSession:
    """A launch under the debugger. Each warp of the followed blocks is one of the client's threads."""

    def __init__(self, connection: Connection, commands: Commands, code: CodeView) -> None:
        self._connection = connection
        self._commands = commands
        self._debugger = commands.debugger
        self._cursor = commands.debugger.internal
        self._code = code
        self._values = ValueTree(commands)
        self._frames: list[tuple[WarpName, int]] = []
        self._breakpoints: dict[Hashable, list[int]] = {}
        """The debugger's breakpoints, by the request that replaces them all."""
        self._thread_ids: dict[WarpName, int] = {}
        self._has_shown_fault = False
        self._threads: list[Message] = []
        self._list_threads()
        self.set_exception_breakpoints({"filters": [FINDINGS_FILTER]})

    def interrupt(self) -> None:
        """Stop a move that is in progress on another thread."""
        self._cursor.interrupt.set()

    def forget_interrupt(self) -> None:
        self._cursor.interrupt.clear()

    def threads(self, arguments: Message) -> Message:
        """List the threads. This is safe during a move, since clients ask for the threads before they pause one."""
        return {"threads": self._threads}

    def _list_threads(self) -> None:
        launch = self._cursor.launch
        blocks = range(launch.blocks) if launch.request.cooperative else [self._cursor.warp[0]]
        warps = [(block, warp) for block in blocks for warp in range(launch.warps)]
        self._thread_ids = {warp: number for number, warp in enumerate(warps, 1)}
        self._threads = [
            {"id": n, "name": f"block {block}, warp {warp}"} for (block, warp), n in self._thread_ids.items()
        ]

    def _warp(self, arguments: Message) -> WarpName:
        wanted = arguments["threadId"]
        if not (found := [warp for warp, number in self._thread_ids.items() if number == wanted]):
            raise InputError(f"there is no thread {wanted}")
        return found[0]

    def set_breakpoints(self, arguments: Message) -> Message:
        source = arguments["source"]

        def add(point: Message) -> int:
            line = self._code.line_from_client(point["line"])
            if source.get("sourceReference") == LISTING:
                return self._debugger.break_at(self._code.address_on_line(line))
            return self._debugger.break_at_line(line, self._code.file_of(source))

        key = source.get("sourceReference") or source.get("path")
        return self._replace_breakpoints(key, arguments.get("breakpoints") or (), add)

    def set_instruction_breakpoints(self, arguments: Message) -> Message:
        def add(point: Message) -> int:
            return self._debugger.break_at(int(point["instructionReference"], 0) + (point.get("offset") or 0))

        return self._replace_breakpoints(("instructions",), arguments["breakpoints"], add)

    def set_exception_breakpoints(self, arguments: Message) -> Message:
        adders = {FINDINGS_FILTER: self._debugger.break_on_findings, "divergence": self._debugger.break_on_divergence}
        points = [{"filter": name} for name in arguments["filters"]]
        return self._replace_breakpoints(("filters",), points, lambda point: adders[point["filter"]]())

    def _replace_breakpoints(self, key: Hashable, points: Iterable[Message], add: Callable[[Message], int]) -> Message:
        """Replace a group of breakpoints. One that can't be set stays unverified, with the reason."""
        for number in set(self._breakpoints.pop(key, ())) & self._debugger.breakpoints.keys():
            self._debugger.delete(number)
        numbers = self._breakpoints[key] = []
        results = []
        for point in points:
            result: Message = {field: point[field] for field in ("line", "instructionReference") if field in point}
            number = 0
            try:
                number = add(point)
                if point.get("condition"):
                    self._debugger.condition(number, point["condition"])
            except Error as error:
                if number:
                    self._debugger.delete(number)
                results.append(result | {"verified": False, "message": str(error), "reason": "failed"})
            else:
                numbers.append(number)
                results.append(result | {"verified": True, "id": number})
        return {"breakpoints": results}

    def stack_trace(self, arguments: Message) -> Message:
        warp = self._warp(arguments)
        with self._cursor.looking_at(warp):
            try:
                frames = self._debugger.backtrace()
            except InputError:  # The warp has exited.
                frames = []
        rows = []
        for depth, frame in enumerate(frames):
            self._frames.append((warp, depth))
            name = f"{frame.function} (inlined)".lstrip() if frame.inlined else frame.function
            row = {"id": len(self._frames), "name": name, "instructionPointerReference": hex(frame.address)}
            rows.append(row | self._code.place(frame.source, frame.address))
        start = arguments.get("startFrame") or 0
        return {"stackFrames": rows[start:][: arguments.get("levels") or None], "totalFrames": len(rows)}

    def _frame(self, arguments: Message) -> tuple[WarpName, int]:
        """Return the warp and the depth of a request's frame. Without one, that is the selected warp's innermost."""
        if not (number := arguments.get("frameId")):
            return self._cursor.warp, 0
        if not 1 <= number <= len(self._frames):
            raise InputError("this frame is from an earlier stop")
        return self._frames[int(number) - 1]

    def scopes(self, arguments: Message) -> Message:
        warp, depth = self._frame(arguments)
        with self._cursor.looking_at(warp):
            return {"scopes": self._values.scopes(depth)}

    def variables(self, arguments: Message) -> Message:
        part = arguments.get("start") or 0, arguments.get("count") or 0
        rows = self._values.children(arguments["variablesReference"], *part)
        is_wanted = {"indexed": (True,), "named": (False,)}.get(arguments.get("filter", ""), (True, False))
        return {"variables": [row for row in rows if row["name"].startswith("[") in is_wanted]}

    def evaluate(self, arguments: Message) -> Message:
        """Evaluate an expression. In the console, the terminal debugger's commands work too, and come first."""
        expression = arguments["expression"].strip()
        warp, depth = self._frame(arguments)
        if arguments.get("context") == "repl" and debugger_commands.is_command(expression):
            return {"result": self._run_command(expression, warp, depth), "variablesReference": 0}
        with self._cursor.looking_at(warp):
            row = self._values.evaluate(expression, depth)
        return {"result": row.pop("value")} | {key: row[key] for key in row.keys() - {"name", "evaluateName"}}

    def _run_command(self, line: str, warp: WarpName, depth: int) -> str:
        self._cursor.warp, self._commands.frame = warp, depth
        before = warp, self._cursor.moment, self._cursor.history
        reply = self._commands.run(line)
        if before != (self._cursor.warp, self._cursor.moment, self._cursor.history):
            self._announce_stop("goto")
        elif line.split()[0] == "x":
            return self._commands.memory_text()
        return reply

    def read_memory(self, arguments: Message) -> Message:
        address = int(arguments["memoryReference"], 0) + (arguments.get("offset") or 0)
        return self._values.read_memory(address, arguments["count"])

    def disassemble(self, arguments: Message) -> Message:
        address = int(arguments["memoryReference"], 0) + (arguments.get("offset") or 0)
        skipped = arguments.get("instructionOffset") or 0
        return {"instructions": self._code.disassembly(address, skipped, arguments["instructionCount"])}

    def source(self, arguments: Message) -> Message:
        reference = (arguments.get("source") or {}).get("sourceReference") or arguments["sourceReference"]
        return {"content": self._code.content(reference)}

    def exception_info(self, arguments: Message) -> Message:
        kind, text = self._problem() or ("finding", "there is no finding at this step")
        return {"exceptionId": kind, "description": text, "breakMode": "always"}

    def _problem(self) -> tuple[str, str] | None:
        """Return the kind and the text of the findings or the fault at which the debugger has stopped."""
        if found := self._debugger.findings_here:
            return found[0].kind, "\n".join(map(debugger_commands.describe_finding, found))
        fault = self._debugger.fault
        return (getattr(fault, "kind", "error"), str(fault)) if fault else None

    def start(self, stops_on_entry: bool) -> None:
        """Begin, once the client has set its breakpoints. Commands from the command line may have moved already."""
        self._say(_CONSOLE_COMMANDS)
        if stops_on_entry or self._cursor.has_moved:
            self._announce_stop("entry")
        else:
            self._move(self._debugger.resume, is_run=True)

    def movement(self, command: str, arguments: Message) -> Callable[[], None]:
        """Check a request to move, and return the function that carries it out after the response has been sent."""
        warp = self._warp(arguments)
        debugger = self._debugger
        by_instruction = arguments.get("granularity") == "instruction"
        moves: dict[str, Callable[[], object]] = {
            "continue": debugger.resume,
            "reverseContinue": lambda: debugger.resume(reverse=True),
            "next": debugger.step if by_instruction else debugger.step_over,
            "stepIn": debugger.step if by_instruction else debugger.next_line,
            "stepBack": debugger.back if by_instruction else lambda: debugger.next_line(reverse=True),
            "stepOut": debugger.finish,
        }
        if command not in ("continue", "reverseContinue"):
            self._cursor.warp = warp
        return lambda: self._move(moves[command], is_run=command == "continue")

    def _move(self, move: Callable[[], Any], is_run: bool) -> None:
        """Move the debugger, and tell the client why it stopped. The session ends only when it runs to the end."""
        debugger = self._debugger
        if is_run and self._has_shown_fault:
            return self._terminate()
        try:
            move()
        except Interrupted:
            debugger.reason = "interrupted"
        except Error as error:
            debugger.reason = ""
            self._say(str(error))
        if debugger.current is None and not debugger.fault:
            if is_run and not self._cursor.history.is_cut_short:
                return self._terminate()
            self._say(debugger.reason if self._cursor.history.is_cut_short else "this warp has no more steps")
            debugger.back()
        reason = debugger.reason
        self._announce_stop("pause" if reason == "interrupted" else "breakpoint" if debugger.hit else "step")

    def _announce_stop(self, reason: str) -> None:
        self._values.clear()
        self._frames.clear()
        self._list_threads()
        self._has_shown_fault = bool(self._debugger.fault)
        details: Message = {"hitBreakpointIds": [self._debugger.hit]} if reason == "breakpoint" else {}
        if problem := self._problem():
            reason = "exception"
            details = {"description": f"Paused on a finding: {problem[0]}", "text": problem[1]}
            self._say(problem[1], "stderr")
        thread = self._thread_ids[self._cursor.warp]
        self._connection.notify("stopped", reason=reason, threadId=thread, allThreadsStopped=True, **details)

    def _terminate(self) -> None:
        launch = self._cursor.launch
        found = self._debugger.findings() if self._cursor.is_watched else []
        for finding in found:
            if not finding.sides:
                self._say(debugger_commands.describe_finding(finding), "stderr")
        if launch.blocks > 1 and not launch.request.cooperative:
            self._say("breakpoints apply to one block at a time: the command `block 3` follows another")
        self._connection.notify("exited", exitCode=int(bool(found or self._debugger.fault)))
        self._connection.notify("terminated")

    def _say(self, text: str, category: str = "console") -> None:
        self._connection.notify("output", category=category, output=text + "\n")
