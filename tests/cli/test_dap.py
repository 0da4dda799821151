"""`warplens debug --dap`, driven by the client library of VS Code's debug adapters."""

import base64
import contextlib
import json
import pathlib
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

CLIENT = pathlib.Path(__file__).with_name("dap_client.js")
SOURCE = """#include <cstdio>
__device__ __noinline__ int twice(int value) {
  return 2 * value;
}
__global__ void k(int* out, int rounds) {
  __shared__ int tile[64];
  for (int i = 0; i < rounds; i++) {
    tile[threadIdx.x] = twice(i) + threadIdx.x;
    if (blockIdx.x != 2 || i != 3) __syncthreads();
    out[64 * blockIdx.x + threadIdx.x] = tile[63 - threadIdx.x];
    __syncthreads();
  }
  if (!threadIdx.x) printf("block %d\\n", blockIdx.x);
}
"""


class Editor:
    """Sends one request at a time, and keeps the events."""

    def __init__(self, process):
        self.process = process
        self.events = []
        self.capabilities = self.ask("initialize", adapterID="warplens")

    def _receive(self):
        message = json.loads(self.process.stdout.readline(), object_hook=lambda fields: SimpleNamespace(**fields))
        self.events += [message] if message.type == "event" else []
        return message

    def _answer(self, command, arguments):
        print(json.dumps({"command": command, "arguments": arguments}), file=self.process.stdin, flush=True)
        return next(message for message in iter(self._receive, None) if message.type == "response")

    def ask(self, command, **arguments):
        answer = self._answer(command, arguments)
        assert not hasattr(answer, "refusal"), answer.refusal
        return answer.body

    def refusal(self, command, **arguments):
        return self._answer(command, arguments).refusal

    def wait_for(self, name):
        while not (found := [each for each in self.events if each.event == name]):
            assert "terminated" not in (each.event for each in self.events), self.output("stderr")
            self._receive()
        self.events.remove(found[0])
        return found[0].body

    def move(self, command, thread=1, **arguments):
        """Move, and return the reason for the stop, the thread's name and its innermost frame."""
        self.ask(command, threadId=thread, **arguments)
        return self.stop()

    def stop(self):
        event = self.wait_for("stopped")
        names = {thread.id: thread.name for thread in self.ask("threads").threads}
        self.frames = self.ask("stackTrace", threadId=event.threadId).stackFrames
        return event.reason, names[event.threadId], self.frames[0].line

    def rows(self, holder, **part):
        return {
            row.name: row
            for row in self.ask("variables", variablesReference=holder.variablesReference, **part).variables
        }

    def scope(self, name, frame=0):
        [scope] = [each for each in self.ask("scopes", frameId=self.frames[frame].id).scopes if each.name == name]
        return self.rows(scope)

    def evaluate(self, text, context="repl"):
        return self.ask("evaluate", expression=text, context=context, frameId=self.frames[0].id).result

    def output(self, category):
        outputs = (each.body for each in self.events if each.event == "output")
        return "".join(each.output for each in outputs if each.category == category)


@contextlib.contextmanager
def editor(*words):
    probe = ["node", "-e", "require('@vscode/debugadapter-testsupport')"]
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Node.js, and the npm package @vscode/debugadapter-testsupport on NODE_PATH")
    line = ["node", CLIENT, sys.executable, "-m", "warplens", "debug", "--dap", *map(str, words)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield (opened := Editor(process))
            opened.ask("disconnect")
            assert process.wait() == 0
        finally:
            process.stdin.close()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (path := tmp_path_factory.mktemp("dap") / "tile.cu").write_text(SOURCE)
    return str(path)


def words(blocks):
    return ["-X", "-G", "--grid", str(blocks), "--block", "64", "--", "i32[256]", "5"]


def test_breakpoints_stacks_variables_memory_and_steps_in_both_directions(source):
    with editor() as client:
        assert client.capabilities.supportsStepBack
        client.ask("launch", program=source, args=words(1))
        client.wait_for("initialized")
        points = [{"line": 8, "condition": "i == 2 && threadIdx.x == 40"}, {"line": 99}, {"line": 9, "condition": "j"}]
        results = client.ask("setBreakpoints", source={"path": source}, breakpoints=points).breakpoints
        assert [each.verified for each in results] == [True, False, False] and "neither" in results[2].message
        client.ask("configurationDone")
        assert client.stop() == ("breakpoint", "block 0, warp 1", 8) and client.frames[0].source.path == source

        assert client.scope("Locals")["i"].value == client.evaluate("i") == client.evaluate("i", "hover") == "2"
        assert client.rows(client.scope("Warp")["threadIdx"])["lane 8"].value == "(40, 0, 0)"
        assert len(client.rows(client.scope("Registers")["R1"])) == 32
        out = client.scope("Memory")["arg0"]
        assert [row.value for row in client.rows(out, start=1, count=2).values()] == ["64", "63"]
        read = client.ask("readMemory", memoryReference=client.scope("Locals")["out"].memoryReference, count=8)
        assert np.frombuffer(base64.b64decode(read.data), np.int32).tolist() == [65, 64]

        assert client.move("stepIn", 2)[2] in (2, 3) and [frame.name for frame in client.frames] == ["twice", "k"]
        assert client.scope("Locals", frame=1)["i"].value == "2"
        assert client.move("stepOut", 2) == ("step", "block 0, warp 1", 8)
        assert client.move("next", 2)[2] == 9 and client.move("stepBack", 2)[2] == 8
        assert client.move("reverseContinue", 2) == ("breakpoint", "block 0, warp 1", 8)

        here = client.frames[0].instructionPointerReference
        rows = client.ask(
            "disassemble", memoryReference=here, instructionOffset=-999, instructionCount=1001
        ).instructions
        assert (len(rows), rows[0].presentationHint, rows[999].address, rows[999].line) == (1001, "invalid", here, 8)
        client.move("next", 2, granularity="instruction")
        assert client.frames[0].instructionPointerReference == rows[1000].address
        client.ask("setBreakpoints", source={"path": source}, breakpoints=[])
        client.ask("setInstructionBreakpoints", breakpoints=[{"instructionReference": here, "condition": "i == 4"}])
        assert client.move("continue")[0] == "breakpoint" and client.evaluate("print i").endswith("= 4")
        client.ask("setInstructionBreakpoints", breakpoints=[])
        client.ask("continue", threadId=1)
        assert client.wait_for("exited").exitCode == 0 and client.wait_for("terminated")
        assert client.output("stdout") == "block 0\n"


def test_it_stops_at_a_finding_in_another_block(source):
    with editor(source, *words(4)) as client:
        client.ask("launch")
        client.ask("configurationDone")
        assert client.stop() == ("exception", "block 2, warp 1", 8) and client.evaluate("i") == "3"
        assert client.evaluate("blockIdx.x", "hover") == "2" and client.evaluate("threadIdx.x") == "32 33 … 63"
        assert client.evaluate("print lane").startswith("lane = 0 1 2 3")
        assert client.ask("exceptionInfo", threadId=2).exceptionId == "race" and "__syncthreads" in client.output(
            "stderr"
        )
        client.evaluate("other")
        assert client.stop() == ("exception", "block 2, warp 0", 10) and client.evaluate("i") == "3"


def test_a_listing_is_its_own_source_and_an_endless_launch_can_be_paused(tmp_path):
    (path := tmp_path / "endless.sass").write_text("/*0000*/ IADD3 R0, R0, 0x1, RZ ;\n/*0010*/ BRA 0x0 ;\n")
    with editor(path, "--arch", "sm_90", "--block", "32") as client:
        client.ask("launch", stopOnEntry=True)
        client.ask("configurationDone")
        assert client.stop() == ("entry", "block 0, warp 0", 1)
        listing = client.frames[0].source
        assert "BRA" in client.ask("source", sourceReference=listing.sourceReference).content.splitlines()[1]
        client.ask("continue", threadId=1)
        client.ask("pause", threadId=1)
        assert client.stop()[0] == "pause"


def test_bad_requests_are_refused_and_the_adapter_goes_on(source):
    with editor() as client:
        assert "no launch yet" in client.refusal("stackTrace", threadId=1)
        assert "give `program`" in client.refusal("launch")
        assert "--block" in client.refusal("launch", program=source)
        assert "No such option" in client.refusal("launch", program=source, args=["--blocc"])
        client.ask("launch", program=source, args=words(1))
        assert "not valid" in client.refusal("readMemory", memoryReference="here", count=4)
        assert "no thread 9" in client.refusal("next", threadId=9)
        assert "not supported" in client.refusal("setVariable")


def test_text_that_is_not_the_protocol_is_an_error():
    done = subprocess.run([sys.executable, "-m", "warplens", "debug", "--dap"], input=b"help\n", capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"") and b"Content-Length" in done.stderr
