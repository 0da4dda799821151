"""Read a session's log, and report the findings that a process still held back when it was ended."""

from typing import Any

from warplens.dropin import descendants, session

_ENDED = "  its process was ended before anything had used or discarded the value\n"


class LogReader:
    """Follows the log. A process logs all its held findings whenever they change, since a signal gives it no notice."""

    def __init__(self, settings: session.Settings) -> None:
        self._file = settings.log.open("rb")
        self._held: dict[int, list[dict[str, Any]]] = {}

    def new_entries(self) -> list[dict[str, Any]]:
        """Return the entries since the last call."""
        entries = self._read()
        while ended := [process for process in self._held if not descendants.is_running(process)]:
            entries += self._read()  # A process may have settled its findings just before it ended.
            for entry in (entry for process in ended for entry in self._held.pop(process, ())):
                entry["text"] += _ENDED
                session.say(entry["text"], once=True)
                entries.append(entry)
        return entries

    def _read(self) -> list[dict[str, Any]]:
        entries = session.new_entries(self._file)
        self._held |= {entry["holder"]: entry["held"] for entry in entries if "holder" in entry}
        return entries

    def close(self) -> None:
        self._file.close()
