"""An editor's request to pause is not lost, even if it comes before the move has begun."""

import io
import threading

from warplens.cli.debug import _open_launch
from warplens.views.dap.connection import Connection
from warplens.views.dap.server import DebugAdapter


class HastyClient(Connection):
    """Has the adapter handle a pause between its response to `continue` and the move itself."""

    def __init__(self):
        super().__init__(io.BytesIO(), io.BytesIO())
        self.events = []
        self.has_response, self.has_paused, self.has_moved = (threading.Event() for _ in range(3))

    def requests(self):
        yield {"command": "launch", "arguments": {"stopOnEntry": True}}
        yield {"command": "configurationDone"}
        yield {"command": "continue", "arguments": {"threadId": 1}}
        assert self.has_response.wait(300)
        yield {"command": "pause"}
        self.has_paused.set()
        assert self.has_moved.wait(300)

    def respond(self, request, body):
        if request["command"] == "continue":
            self.has_response.set()
            self.has_paused.wait(300)

    def notify(self, event, **body):
        if self.has_response.is_set() and event in ("stopped", "terminated"):
            self.events.append(body.get("reason", event))
            self.has_moved.set()


def test_a_pause_just_after_the_response_stops_the_move(tmp_path):
    (path := tmp_path / "short.sass").write_text("/*0000*/ IADD3 R0, R0, 0x1, RZ ;\n/*0010*/ EXIT ;\n")
    client = HastyClient()
    DebugAdapter(client, _open_launch, [str(path), "--arch", "sm_90", "--block", "32"]).serve()
    assert client.events == ["pause"]
