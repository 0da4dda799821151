"""Hot code is compiled by another process, which nothing waits for and which changes no result."""

import os
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import golden_kernel, listing

from warplens import cache
from warplens.analysis.cfg.flow import Flow
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.codegen.background import __main__ as server
from warplens.codegen.background import client, flows
from warplens.codegen.compiler import KernelCompiler
from warplens.native.host import host

LOOP = f"""
S2R R0, SR_TID.X
MOV R4, RZ
MOV R5, RZ
.again:
IADD3 R4, R4, 0x1, RZ
{"IMAD R5, R5, 0x3, R0 ;" * 28}
MUFU.RCP R5, R5
ISETP.LT.AND P0, PT, R4, 0x1000, PT
@P0 BRA `(.again)
CS2R.32 R6, SR_CLOCKLO
IADD3 R5, R5, R6, RZ
IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
STG.E [R2.64], R5
EXIT""".replace(";", "\n")


def run(kernel=None):
    """Run long enough to be hot, but not to be worth waiting for. Each block has a whole warp and a partial one."""
    (kernel or listing(LOOP))(4, 48, [out := np.zeros(48, np.uint32)], threads=1)
    return out.tolist()


@pytest.fixture
def written(monkeypatch, tmp_path):
    """Start from an empty cache, and list the variants that this process compiles."""
    listing("EXIT")(1, 1)  # The runtime is slow to compile again.
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setenv("WARPLENS_DEBUG", "tiers")
    monkeypatch.delenv("WARPLENS_TUNING", raising=False)
    variants, write = [], KernelCompiler.write
    monkeypatch.setattr(KernelCompiler, "write", lambda *given: variants.append(given[2]) or write(*given))
    return variants


@pytest.fixture
def eager_server(tmp_path_factory):
    """Return a script of a server that keeps its priority. At the lowest, it would hardly run beside other tests."""
    folder = tmp_path_factory.mktemp("server")
    script = f"import os, runpy; os.nice = int; runpy.run_module({client._SERVER!r}, run_name='__main__')"
    (folder / "eager_server.py").write_text(script)
    return folder / "eager_server.py"


def tiers(capsys):
    return [line.rpartition(": ")[2] for line in capsys.readouterr().err.splitlines()]


def test_a_hot_kernel_goes_on_and_the_next_run_finds_its_code(written, jobs, eager_server, capsys):
    interpreted = run()
    assert tiers(capsys) == ["interpreter"] and not written
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        for job in jobs:
            ours.send(pickle.dumps(job))
        ours.close()
        command = [sys.executable, eager_server, str(theirs.fileno())]
        subprocess.run(command, pass_fds=[theirs.fileno()], check=True)
    assert run() == interpreted and not written
    optimized = "optimized for blocks of 48x1x1"
    assert tiers(capsys) == ["baseline", f"{optimized}, whole warps", f"{optimized}, partial warps"]


def test_a_running_kernel_adopts_the_code_when_it_is_ready(written, monkeypatch, capsys):
    monkeypatch.setenv("WARPLENS_TUNING", "interpreted")
    interpreted = run()
    monkeypatch.delenv("WARPLENS_TUNING")
    monkeypatch.setattr(client, "submit", lambda job: server.carry_out(job) or True)
    monkeypatch.setattr("warplens.codegen.background.requests._SECONDS_BETWEEN_LOOKS", 0)
    assert run() == interpreted
    assert tiers(capsys)[:3] == ["interpreter", "interpreter", "baseline"]


def test_a_kernel_in_a_loop_is_compiled_at_once(written, jobs):
    kernel = listing(LOOP)
    first = run(kernel)
    listing("EXIT")(1, 1)
    assert run(kernel) == first and not written
    assert run(kernel) == first and len(written) == 3


def test_a_job_adds_no_file_and_needs_the_same_source(written, jobs, tmp_path):
    run()
    server.carry_out(jobs[0]._replace(source="edited"))
    (tmp_path / "code" / jobs[1].code).unlink()
    server.carry_out(jobs[1])
    assert not written and not (tmp_path / "code" / jobs[1].code).exists()
    for _ in range(2):
        server.carry_out(jobs[0])
    assert len(written) == 1 and cache.read("code", jobs[0].code)


def test_the_process_is_started_again_after_it_has_ended(written, jobs, eager_server, monkeypatch):
    run()
    monkeypatch.undo()
    monkeypatch.syspath_prepend(eager_server.parent)
    monkeypatch.setattr(client, "_SERVER", eager_server.stem)
    monkeypatch.setenv("WARPLENS_CACHE", jobs[0].folder)
    dead, other_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    other_end.close()
    monkeypatch.setattr(client, "_sockets", {dead: os.fstat(dead.fileno())})
    assert client.submit(jobs[0])
    for each in client._sockets:
        each.shutdown(socket.SHUT_WR)
        each.setblocking(True)
    for each in client._sockets:
        with each:
            assert not each.recv(1)  # The process has ended.
    assert cache.has("code", jobs[0].code)


def test_a_descriptor_that_the_program_has_reused_is_left_alone(written, jobs, monkeypatch):
    run()
    monkeypatch.undo()
    ours, _ = pair = socket.socketpair()
    with pair[1], socket.socket(socket.AF_UNIX) as other:
        monkeypatch.setattr(client, "_sockets", {ours: os.fstat(ours.fileno())})
        monkeypatch.setattr(client, "_is_unavailable", False)
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: 1 / 0)
        number = os.dup2(other.fileno(), ours.fileno())
        assert not client.submit(jobs[0]) and not client._sockets
        os.close(number)


@pytest.mark.parametrize("name", ["apps_nbody", "warp_shuffle"])
def test_a_pickled_flow_gives_the_same_code(name):
    kernel = golden_kernel(name).internal
    plain = kernel.facts.flow
    flow = Flow(plain.code, CheckerInstrument(kernel.info, lambda: kernel.facts, False, False, True).apply(plain))
    copies = flow, pickle.loads(flows.pickled(flow))
    texts = {KernelCompiler(lambda f=f: f, False).write(f.blocks, None, False, host()).text() for f in copies}
    assert len(texts) == 1
