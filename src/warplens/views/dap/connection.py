"""Read and write the protocol's messages: JSON objects, each after a header that gives its length."""

import itertools
import json
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from warplens.errors import InputError
from warplens.readers import limits

Message = dict[str, Any]
_LONGEST_HEADER = 1024


class Connection:
    """The two streams to a client. Any thread may send."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()

    def requests(self) -> Iterator[Message]:
        """Yield the client's requests until it closes its stream."""
        while (length := self._read_header()) is not None:
            try:
                message = json.loads(self._incoming.read(length))
            except (ValueError, RecursionError) as error:
                raise InputError(f"a message from the client is not JSON: {error}") from None
            if not isinstance(message, dict):
                raise InputError("a message from the client is not a JSON object")
            if message.get("type") == "request":
                yield message

    def _read_header(self) -> int | None:
        """Return the length of the next message, or None at the end of the stream."""
        length = None
        while line := self._incoming.readline(_LONGEST_HEADER):
            name, colon, value = line.strip().partition(b":")
            if name.lower() == b"content-length" and value.strip().isdigit():
                length = int(value)
                limits.enforce("the size of a message", length, limits.TEXT_BYTES)
            elif not name and length is not None:
                return length
            elif name and not colon:
                raise InputError("expected a Content-Length header; `--dap` is for an editor to start, not a person")
        return None

    def respond(self, request: Message, body: Message | None) -> None:
        self._send(_response_to(request) | {"success": True, "body": body or {}})

    def refuse(self, request: Message, reason: str) -> None:
        # A client would take braces in `format` for the names of variables, so the text is the value of one.
        error = {"id": 1, "format": "{reason}", "variables": {"reason": reason}}
        self._send(_response_to(request) | {"success": False, "message": reason, "body": {"error": error}})

    def notify(self, event: str, **body: object) -> None:
        self._send({"type": "event", "event": event, "body": body})

    def _send(self, message: Message) -> None:
        with self._sending:
            data = json.dumps({"seq": next(self._numbers)} | message).encode()
            self._outgoing.write(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
            self._outgoing.flush()


def _response_to(request: Message) -> Message:
    return {"type": "response", "request_seq": request.get("seq", 0), "command": request.get("command", "")}
