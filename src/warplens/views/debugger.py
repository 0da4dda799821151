"""The debugger's terminal interface, built on Textual."""

from concurrent import futures
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import DataTable, Footer, Input, Static

from warplens.errors import Error
from warplens.program.instruction import Instruction
from warplens.tracing.debugger import Debugger
from warplens.views import debugger_panes as panes
from warplens.views import lanes, sentences
from warplens.views.debugger_commands import Commands
from warplens.views.sources import Headings, Sources
from warplens.views.terminal import safe

_MOST_COLUMNS = 48
_FOREGROUND_SECONDS = 0.3
"""A command that takes longer than this shows that it is running, and finishes in the background."""
_STYLE = """
#left { width: 3fr; min-width: 46; max-width: 84; }
#registers { width: 2fr; height: 1fr; }
Listing { height: 1fr; overflow-x: hidden; }
#state { height: auto; max-height: 9; }
#lower { height: 8; }
#warps { width: 21; height: 8; }
#memory { width: 1fr; height: 8; }
Listing, #registers, #state, #warps, #memory {
    border: round $primary 50%; background: $background;
    border-title-color: $foreground; border-subtitle-color: $text-muted;
}
Listing, #registers { scrollbar-size: 1 1; }
Listing:focus, #registers:focus { border: round $accent; }
#message { height: auto; min-height: 1; max-height: 60%; overflow-y: auto; padding: 0 1; }
"""


class Listing(ScrollView, can_focus=True):
    """The pane that shows instructions under their source lines. Only the rows in view are drawn."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"move({rows})", show=False)
        for key, rows in (("up,k", -1), ("down,j", 1), ("pageup", -20), ("pagedown", 20))
    ]

    def __init__(self, instructions: tuple[Instruction, ...], sources: Sources) -> None:
        super().__init__()
        self.rows: list[tuple[Instruction, str]] = []
        headings = Headings(sources)
        for instruction in instructions:
            self.rows += [(instruction, row) for row in headings.before(instruction)]
            self.rows.append((instruction, ""))
        self.row_at = {instruction.address: row for row, (instruction, _) in enumerate(self.rows)}
        self.cursor = 0
        self.here = -1
        self.marked = set[int]()
        self.virtual_size = Size(1, len(self.rows))

    def action_move(self, rows: int) -> None:
        """Move the cursor by some rows, and keep it away from the pane's edges."""
        self.cursor = min(max(self.cursor + rows, 0), len(self.rows) - 1)
        margin = self.size.height // 3
        self.scroll_to_region(Region(0, max(self.cursor - margin, 0), 1, 2 * margin + 1), animate=False, immediate=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        row = y + self.scroll_offset.y
        width = self.size.width
        if row >= len(self.rows):
            return Strip.blank(width, self.rich_style)
        instruction, source = self.rows[row]
        text = Text(f"        {safe(source)}", "green")
        if not source:
            here = instruction.address == self.here
            text = Text.assemble(
                ("●" if instruction.address in self.marked else " ", "red"),
                f"{'▶' if here else ' '}{instruction.address:04x}  {safe(instruction.text):46} ",
                (sentences.control(instruction), "cyan"),
                style="bold" if here else "",
            )
        text.align("left", width)
        text.stylize("reverse" if row == self.cursor else "", 1 + (instruction.address != self.here), 7)
        text.stylize("on #264f78" if instruction.address == self.here and not source else "")
        return Strip(text.render(self.app.console), width).apply_style(self.rich_style)


class DebuggerApp(App[None]):
    """The debugger's screen. Its keys and its prompt both run `Commands`."""

    CSS = _STYLE
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, action, label, show=bool(label), priority=True)
        for key, action, label in (
            ("s", "command('step')", "step"),
            ("S", "command('reverse-step')", "back"),
            ("n", "command('next')", "line"),
            ("N", "command('reverse-next')", ""),
            ("c", "command('continue')", "continue"),
            ("C", "command('reverse-continue')", "reverse"),
            ("b", "toggle_breakpoint", "break"),
            ("d", "command('break diverge')", "on divergence"),
            ("o", "origin", "origin"),
            ("f", "next_format", "format"),
            ("w", "next_warp", "warp"),
            ("m", "next_memory", ""),
            ("r", "command('run')", ""),
            ("colon", "prompt(True)", "command"),
            ("escape", "prompt(False)", ""),
            ("question_mark", "command('help')", "help"),
            ("F", "command('finding')", ""),
            ("t", "command('bt')", ""),
            ("l", "command('info locals')", ""),
            ("ctrl+c", "interrupt", ""),
            ("q", "quit", "quit"),
        )
    ]

    def __init__(self, debugger: Debugger, sources: Sources, commands: tuple[str, ...] = ()) -> None:
        """Run the initial `commands` before the screen is taken over, so that a bad one is an ordinary error."""
        super().__init__()
        self.debugger = debugger
        self.commands = Commands(debugger, sources)
        self.message = [
            "? lists the commands; Tab moves between listing and registers",
            *map(self.commands.run, commands),
        ][-1]
        self.listing = Listing(debugger.internal.launch.kernel.code.instructions, sources)
        self.table: DataTable[Text] = DataTable(id="registers", fixed_columns=1)
        self.columns: list[str] = []
        self._prompt = Input(placeholder="a command, such as: break 12, watch arg0[3], x shared, help", compact=True)
        self._prompt.display = False
        self._thread = futures.ThreadPoolExecutor(1)
        self._command: futures.Future[str] | None = None

    def compose(self) -> ComposeResult:
        with Horizontal():
            with Vertical(id="left"):
                yield self.listing
                yield Static(id="state")
                with Horizontal(id="lower"):
                    yield Static(id="warps")
                    yield Static(id="memory")
            yield self.table
        yield Static(id="message")
        yield self._prompt
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.listing.border_title = Text(safe(self.debugger.internal.launch.kernel.title))
        self.listing.focus()
        self.call_after_refresh(self._show)

    def on_resize(self) -> None:
        self.call_after_refresh(self._show, False)

    async def on_event(self, event: events.Event) -> None:
        """Type into the open prompt at once. A widget gets its keys later, so those of a burst would overtake it."""
        key = event if isinstance(event, events.Key) and self._prompt.display else None
        if key and key.character and key.is_printable:
            self._prompt.insert_text_at_cursor(key.character)
        elif key and key.key == "enter":
            self._submit(self._prompt.value.strip())
        else:
            await super().on_event(event)

    def _submit(self, line: str) -> None:
        self.action_prompt(False)
        if line in ("q", "quit"):
            self.exit()
        elif line:
            self.action_command(line)

    def action_prompt(self, opened: bool) -> None:
        """Open or close the command prompt."""
        self._prompt.display = opened
        self._prompt.value = ""
        self.screen.set_focus(self._prompt if opened else self.listing)

    def action_command(self, line: str) -> None:
        """Run a command on a thread, so that keys still arrive.

        Nothing else touches the debugger until it has ended.
        """
        if self._command:
            return
        cursor = self.debugger.internal
        before = cursor.warp, cursor.moment
        cursor.interrupt.clear()
        running = self._command = self._thread.submit(self._answer, line)

        def finish() -> None:
            self._command = None
            cursor.interrupt.clear()
            self.message = running.result()
            self._show(before != (cursor.warp, cursor.moment))

        if futures.wait([running], _FOREGROUND_SECONDS).done:
            finish()
        else:
            self.query_one("#message", Static).update("running; Ctrl-C interrupts")
            running.add_done_callback(lambda done: self.call_later(finish))

    def _answer(self, line: str) -> str:
        """Run a command, and return its reply or its error message."""
        try:
            return self.commands.run(line)
        except Error as error:
            return str(error)

    def action_interrupt(self) -> None:
        if self._command:
            self.debugger.internal.interrupt.set()
        else:
            self.query_one("#message", Static).update("nothing is running; q quits")

    def on_unmount(self) -> None:
        self.debugger.internal.interrupt.set()
        self._thread.shutdown()
        self.debugger.internal.interrupt.clear()

    def action_toggle_breakpoint(self) -> None:
        address = self.listing.rows[self.listing.cursor][0].address
        number = next(
            (n for n, point in self.debugger.internal.breakpoints.items() if address in point.addresses), None
        )
        self.action_command(f"break {address:#x}" if number is None else f"delete {number}")

    def action_origin(self) -> None:
        """Go to the instruction that wrote the register, and the lane, under the table's cursor."""
        lane, column = self.table.cursor_coordinate
        if self.columns:
            self.action_command(f"origin {self.columns[max(column - 1, 0)]} {lane if column else ''}")

    def action_next_format(self) -> None:
        self.action_command(
            f"format {lanes.FORMATS[(lanes.FORMATS.index(self.commands.format) + 1) % len(lanes.FORMATS)]}"
        )

    def action_next_warp(self) -> None:
        self.action_command(f"warp {(self.debugger.internal.warp[1] + 1) % self.debugger.internal.launch.warps}")

    def action_next_memory(self) -> None:
        if names := list(self.debugger.internal.memories.areas):
            self.commands.memory = names[(names.index(self.commands.memory[0]) + 1) % len(names)], 0
        self._show(False)

    def _show(self, moved: bool = True) -> None:
        """Redraw all panes. If the debugger has `moved`, the listing's cursor follows it."""
        if self._command:
            return
        debugger = self.debugger
        listing = self.listing
        step = self.debugger.current
        listing.here = step.address if step else getattr(debugger.fault, "address", -1)
        listing.marked = {address for point in debugger.internal.breakpoints.values() for address in point.addresses}
        listing.action_move(listing.row_at.get(listing.here, listing.cursor) - listing.cursor if moved else 0)
        self._show_registers()
        block, warp = debugger.internal.warp
        name, offset = self.commands.memory
        width = self.query_one("#memory").size.width
        lane = self.table.cursor_row
        for pane, title, text in (
            ("state", f"block {block}, warp {warp}", panes.state(debugger)),
            ("warps", "warps", panes.warps(debugger)),
            ("memory", f"{name} (m: next)", panes.memory(debugger, name, offset, lane, self.commands.format, width)),
            ("message", "", Text(safe(self.message))),
        ):
            widget = self.query_one(f"#{pane}", Static)
            widget.border_title = Text(safe(title))
            widget.update(text)
        self.query_one("#state").border_subtitle = lanes.legend()

    def _show_registers(self) -> None:
        """Refill the table of registers, and keep its cursor on the same register."""
        table = self.table
        step = self.debugger.current
        columns = dict(list(panes.grid(self.debugger, self.commands.format).items())[:_MOST_COLUMNS])
        row, column = table.cursor_coordinate
        marks = lanes.marks(step) if step else lanes.EXITED * 32
        chosen = self.columns[column - 1] if column else None
        self.columns = list(columns)
        table.clear(columns=True)
        table.add_columns("lane", *(Text(name, justify="right") for name in columns))
        labels = [Text.assemble(f"{lane:2} ", (mark, lanes.STYLES[mark])) for lane, mark in enumerate(marks)]
        table.add_rows(zip(labels, *columns.values(), strict=True))
        table.move_cursor(row=row, column=self.columns.index(chosen) + 1 if chosen in self.columns else 0)
        table.border_title = f"registers ({self.commands.format})"
