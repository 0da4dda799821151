"""Serve a client: open the launch that it asks for, and pass its requests on to a `DebugSession`."""

import os
import re
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from warplens.errors import Error, InputError
from warplens.tracing.cursor import Interrupted
from warplens.views.dap.code import CodeView
from warplens.views.dap.connection import Connection, Message
from warplens.views.dap.session import FINDINGS_FILTER, DebugSession
from warplens.views.debugger_commands import Commands

OpenLaunch = Callable[[Sequence[str], Callable[[str], object]], tuple[Commands, Path]]
"""Starts a debugger from the words after `warplens debug`, given a function for its output, and names its input."""

_CAPABILITIES = {
    "supportsConfigurationDoneRequest": True,
    "supportsConditionalBreakpoints": True,
    "supportsInstructionBreakpoints": True,
    "supportsStepBack": True,
    "supportsSteppingGranularity": True,
    "supportsDisassembleRequest": True,
    "supportsReadMemoryRequest": True,
    "supportsEvaluateForHovers": True,
    "supportsExceptionInfoRequest": True,
    "exceptionBreakpointFilters": [
        {"filter": FINDINGS_FILTER, "label": "Findings", "default": True},
        {"filter": "divergence", "label": "Divergent branches", "default": False},
    ],
}
_MOVES = ("continue", "reverseContinue", "next", "stepIn", "stepOut", "stepBack")
_QUERIES = (
    *("threads", "setBreakpoints", "setInstructionBreakpoints", "setExceptionBreakpoints", "stackTrace", "scopes"),
    *("variables", "evaluate", "readMemory", "disassemble", "source", "exceptionInfo"),
)
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class DebugAdapter:
    """Answers requests in order on a thread of its own, so that a request to pause or to end can overtake a move.

    `words` describe the launch if the client's request names no program.
    """

    def __init__(self, connection: Connection, open_launch: OpenLaunch, words: Sequence[str]) -> None:
        self._connection = connection
        self._open_launch = open_launch
        self._words = words
        self._client: Message = {}
        self._session: DebugSession | None = None
        self._stops_on_entry = False
        self._is_ending = False

    def serve(self) -> None:
        """Serve until the client disconnects."""
        with ThreadPoolExecutor(1) as thread:
            try:
                for request in self._connection.requests():
                    command = request.get("command")
                    if command == "disconnect":
                        # Neovim interrupts the adapter once it has the answer, and warns of any status but 0.
                        if threading.current_thread() is threading.main_thread():
                            signal.signal(signal.SIGINT, signal.SIG_IGN)
                        self._connection.respond(request, None)
                        return
                    if command in ("pause", "threads") and self._session:
                        self._answer(request)
                    else:
                        thread.submit(self._answer_in_turn, request).add_done_callback(self._report_failure)
            finally:
                self._is_ending = True
                if self._session:
                    self._session.interrupt()

    def _report_failure(self, answer: Future[None]) -> None:
        """End the client's session after an internal error, since it would otherwise wait for ever."""
        if error := answer.exception():
            self._connection.notify("output", category="stderr", output=f"warplens: internal error: {error!r}\n")
            self._connection.notify("terminated")

    def _answer_in_turn(self, request: Message) -> None:
        """Forget any pause before the response is sent, since the client may pause or disconnect right after that."""
        if self._session:
            self._session.forget_interrupt()
        if not self._is_ending:
            self._answer(request)

    def _answer(self, request: Message) -> None:
        try:
            body, afterwards = self._handle(request["command"], request.get("arguments") or {})
        except Interrupted:
            self._connection.refuse(request, "interrupted")
        except (Error, OSError) as error:
            self._connection.refuse(request, str(error))
        except _MALFORMED as error:
            self._connection.refuse(request, f"the request's arguments are not valid: {error!r}")
        else:
            self._connection.respond(request, body)
            if afterwards:
                afterwards()

    def _handle(self, command: str, arguments: Message) -> tuple[Message | None, Callable[[], None] | None]:
        """Return the body of a request's response, and anything that must be done once that has been sent."""
        if command == "initialize":
            self._client = arguments
            return _CAPABILITIES, None
        if command == "launch":
            self._launch(arguments)
            return None, lambda: self._connection.notify("initialized")
        if command not in (*_MOVES, *_QUERIES, "configurationDone", "pause"):
            raise InputError(f"the request {command!r} is not supported")
        if not (session := self._session):
            raise InputError("there is no launch yet")
        if command == "configurationDone":
            return None, lambda: session.start(self._stops_on_entry)
        if command == "pause":
            session.interrupt()
            return None, None
        if command in _MOVES:
            return {"allThreadsContinued": True}, session.movement(command, arguments)
        return getattr(session, re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", command))(arguments), None

    def _launch(self, arguments: Message) -> None:
        words = [arguments["program"], *arguments.get("args", ())] if arguments.get("program") else self._words
        if not words or isinstance(arguments.get("args"), str):
            raise InputError(
                "give `program`, a file that `warplens debug` opens, and `args`, a list of its other words"
            )
        if arguments.get("cwd"):
            os.chdir(arguments["cwd"])
        commands, file = self._open_launch(list(map(str, words)), self._print)
        first_line, first_column = (int(self._client.get(key, True)) for key in ("linesStartAt1", "columnsStartAt1"))
        kernel = commands.debugger.internal.launch.kernel
        code = CodeView(kernel, commands.sources, file.parent, first_line, first_column)
        self._session = DebugSession(self._connection, commands, code)
        self._stops_on_entry = bool(arguments.get("stopOnEntry"))

    def _print(self, text: str) -> None:
        self._connection.notify("output", category="stdout", output=text.encode(errors="replace").decode())
