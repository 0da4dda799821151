"""The race detector against its oracle, and both on litmus tests whose pairs come from docs/memory-model.md."""

import functools
import re

import numpy as np
import pytest
from oracle import racing_pairs, tiles
from oracle.comparison import GENERATORS, assert_agreement, compare, has_same_findings_in_all_tiers, shrink
from oracle.generator import generate
from oracle.programs import EVERYONE, Program, Statement, Threads
from oracle.races import Oracle
from support import DATA

import warplens
from warplens.checks.dynamic import layout

# Threads: two lanes of one warp, a thread of the next warp, and threads of the next two blocks.
A, LANE, WARP, BLOCK, FAR = (Threads(first) for first in (0, 1, 32, 128, 256))
DATUM, FLAG = "desc[UR4][R10.64]", "desc[UR4][R10.64+0x100]"
USE = "IADD3 R20, R20, R16, RZ"
STORE, LOAD = f"STG.E {DATUM}, R3", f"LDG.E R16, {DATUM}; {USE}"
VOLATILE_STORE, VOLATILE_LOAD = (text.replace(".E", ".E.STRONG.SYS") for text in (STORE, LOAD))
ADD, TICKET = f"REDG.E.ADD.STRONG.GPU {DATUM}, R3", f"ATOMG.E.ADD.STRONG.GPU PT, R16, {DATUM}, R3"
SHARED_STORE, SHARED_LOAD = "STS [0x400], R3", f"LDS R16, [0x400]; {USE}"
PEER_LOAD = f"MOV R6, 0x400; MOV R7, R13; LD.E R16, desc[UR4][R6.64]; {USE}"
FENCE, BLOCK_FENCE, ACQUIRE = "MEMBAR.ALL.GPU", "MEMBAR.ALL.CTA", "CCTL.IVALL"
SIGNAL = f"MOV R17, 0x1; STG.E.STRONG.GPU {FLAG}, R17"
POLL = f"LDG.E.STRONG.GPU R16, {FLAG}; ISETP.NE.AND P1, PT, R16, RZ, PT"
IN_SHARED = "MOV R6, 0x800; MOV R7, R13"
SHARED_POLL = f"{IN_SHARED}; LD.E.STRONG.SM R16, [R6.64]; ISETP.NE.AND P1, PT, R16, RZ, PT"
UNMARKED_SIGNAL = "MOV R17, 0x1; STS [0x800], R17"
UNMARKED_POLL = "LDS R16, [0x800]; ISETP.NE.AND P1, PT, R16, RZ, PT"
LOCK = f"MOV R18, 0x1; ATOMG.E.CAS.STRONG.GPU PT, R16, {FLAG}, RZ, R18; ISETP.EQ.AND P1, PT, R16, RZ, PT"
UNLOCK = f"ATOMG.E.EXCH.STRONG.GPU PT, RZ, {FLAG}, RZ"
COPY, COMMIT, WAIT = f"LDGSTS.E [0x400], {DATUM}", "LDGDEPBAR", "DEPBAR.LE SB0, 0x0"
BULK_STORE = "UMOV UR8, 0x400; UMOV UR12, 0x1; UBLKCP.G.S [UR6], [UR8], UR12"
INIT = "UMOV UR8, 0x1ffffe; UMOV UR9, 0x7ffff800; UMOV UR10, 0x800; SYNCS.EXCH.64 URZ, [UR10], UR8"
ARRIVE = "SYNCS.ARRIVE.TRANS64.A1T0 RZ, [0x800], RZ"
TEST = "SYNCS.PHASECHK.TRANS64 P1, [0x800], RZ"
BULK_LOAD = """MOV R16, 0x10; SYNCS.ARRIVE.TRANS64 RZ, [0x800], R16
    UMOV UR8, 0x400; UMOV UR9, 0x800; UMOV UR12, 0x1; UBLKCP.S.G [UR8], [UR6], UR12"""
BARRIER, SYNC_WARP = (EVERYONE, "BAR.SYNC 0x0"), (EVERYONE, "WARPSYNC.ALL")
SHUFFLE, CLUSTER = (EVERYONE, "SHFL.BFLY PT, R8, R3, 0x1, 0x1f"), (EVERYONE, "UCGABAR_ARV; UCGABAR_WAIT")


def message(*, fence=FENCE, reader=BLOCK, then=(ACQUIRE, LOAD), between=()):
    return [(A, STORE, fence, SIGNAL), *between, (reader, POLL, *then)]


def locked(first=(ACQUIRE, VOLATILE_STORE, FENCE)):
    return [(A, LOCK, *first, UNLOCK), (BLOCK, LOCK, ACQUIRE, VOLATILE_STORE, FENCE, UNLOCK)]


# Each case has its steps and its pairs. A step has some threads and their statements, and a statement that sets P1 is
# repeated until that holds. A pair has two opcodes, after its rule unless that is "race".
CASES = {
    "one thread": ([(A, STORE, LOAD, STORE)], []),
    "two loads": ([(A, LOAD), (BLOCK, LOAD)], []),
    "every pair": ([(A, STORE), (WARP, LOAD), (BLOCK, ADD)], ["STG LDG", "STG REDG", "LDG REDG"]),
    "an atomic hides no store": ([(A, STORE, ADD), (BLOCK, ADD)], ["STG REDG"]),
    "other bytes": ([(A, f"STG.E.U8 {DATUM}, R3"), (WARP, "STG.E.U8 desc[UR4][R10.64+0x1], R3")], []),
    "a byte of a vector": ([(A, f"STG.E.64 {DATUM}, R2"), (WARP, "STG.E.U8 desc[UR4][R10.64+0x7], R3")], ["STG STG"]),
    "lanes of one store": ([(Threads(0, 1), STORE)], ["STG STG"]),
    "one value": ([(EVERYONE, f"STG.E {DATUM}, RZ")], []),
    "an unused load": ([(A, STORE), (WARP, f"LDG.E R16, {DATUM}")], []),
    "a load that another lane uses": (
        [(A, STORE), (Threads(0, 1), f"LDG.E R16, {DATUM}"), (A, "STS [0x400], R16")],
        [],
    ),
    "a load that its lane uses": (
        [(A, STORE), (Threads(0, 1), f"LDG.E R16, {DATUM}"), (LANE, "STS [0x400], R16")],
        ["STG LDG"],
    ),
    "the first load of a swap": (
        [(A, ADD), (WARP, f"LDG.E R16, {DATUM}; ATOMG.E.CAS.STRONG.GPU PT, R17, {DATUM}, R16, R3")],
        [],
    ),
    "a barrier": ([(A, STORE), BARRIER, (WARP, LOAD)], []),
    "a barrier of another block": ([(A, STORE), BARRIER, (BLOCK, LOAD)], ["STG LDG"]),
    "an exit before a barrier": ([(A, STORE, "EXIT"), BARRIER, (WARP, LOAD)], []),
    "an exit after a barrier": ([BARRIER, (A, STORE), (Threads(0, 31), "EXIT"), (WARP, LOAD)], ["STG LDG"]),
    "an arrival does not wait": (
        [(A, STORE), (Threads(0, 31), "BAR.SYNC 0x1, 0x40"), (Threads(32, 31), "BAR.ARV 0x1, 0x40"), (WARP, LOAD)],
        ["STG LDG"],
    ),
    "two lanes": ([(A, STORE), (LANE, LOAD)], ["STG LDG"]),
    "syncwarp": ([(A, STORE), SYNC_WARP, (LANE, LOAD)], []),
    "syncwarp of other lanes": ([(A, STORE), (Threads(2, 1), "WARPSYNC 0xc"), (Threads(2), LOAD)], ["STG LDG"]),
    "a store before a shuffle": ([(A, STORE), SHUFFLE, (LANE, LOAD)], ["STG LDG"]),
    "a load before a shuffle": ([(A, LOAD), SHUFFLE, (LANE, STORE)], []),
    "a message": (message(), []),
    "no fence": (message(fence="NOP"), ["STG LDG"]),
    "a narrow fence": (message(fence=BLOCK_FENCE), ["STG LDG"]),
    "a narrow fence within a block": (message(fence=BLOCK_FENCE, reader=WARP, then=[LOAD]), []),
    "no acquire": (message(then=[LOAD]), ["STG LDG"]),
    "a store needs no acquire": (message(then=[STORE]), []),
    "another lane's fence": ([(LANE, STORE), (A, FENCE, SIGNAL), (BLOCK, POLL, ACQUIRE, LOAD)], ["STG LDG"]),
    "a fence before a barrier": ([(WARP, STORE, FENCE), BARRIER, (A, SIGNAL), (BLOCK, POLL, ACQUIRE, LOAD)], []),
    "an atomic continues a release": (message(reader=FAR, between=[(BLOCK, ADD.replace(DATUM, FLAG))]), []),
    "a store ends a release": (message(reader=FAR, between=[(BLOCK, SIGNAL)]), ["STG LDG"]),
    "an observed atomic": ([(A, ADD), (BLOCK, TICKET), BARRIER, (Threads(160), STORE)], []),
    "a reduction observes nothing": ([(A, ADD), (BLOCK, ADD, STORE)], ["REDG STG"]),
    "a volatile pair": ([(A, VOLATILE_STORE), (BLOCK, VOLATILE_LOAD)], []),
    "a volatile store and a reduction": ([(A, VOLATILE_STORE), (BLOCK, ADD)], ["STG REDG"]),
    "a narrow scope": ([(A, ADD.replace("GPU", "SM")), (WARP, ADD), (BLOCK, TICKET)], ["REDG ATOMG"]),
    "a lock": (locked(), []),
    "a lock with no release": (locked([ACQUIRE, VOLATILE_STORE]), ["STG STG"]),
    "a lock with no acquire": (locked([VOLATILE_STORE, FENCE]), ["STG STG"]),
    "a barrier acquires for a lock": ([(A, LOCK), BARRIER, (A, VOLATILE_STORE, FENCE, UNLOCK), locked()[1]], []),
    "a relaxed flag in shared memory": (
        [
            (A, SHARED_STORE, f"{IN_SHARED}; MOV R17, 0x1; ST.E.STRONG.SM [R6.64], R17"),
            (WARP, SHARED_POLL, SHARED_LOAD),
        ],
        ["STS LDS"],
    ),
    "an unmarked flag": ([(A, SHARED_STORE, BLOCK_FENCE, UNMARKED_SIGNAL), (WARP, UNMARKED_POLL, SHARED_LOAD)], []),
    "an unmarked flag with no fence": (
        [(A, SHARED_STORE, UNMARKED_SIGNAL), (WARP, UNMARKED_POLL, SHARED_LOAD)],
        ["STS LDS", "STS LDS"],
    ),
    "a poll of half a word": (
        [(A, "MOV R18, 0x1; MOV R19, RZ; ATOMS.EXCH.64 RZ, [0x800], R18"), (WARP, SHARED_POLL)],
        [],
    ),
    "data after a fence": ([(A, BLOCK_FENCE, SHARED_STORE), (WARP, SHARED_LOAD)], ["STS LDS"]),
    "two stores after fences": ([(A, BLOCK_FENCE, SHARED_STORE), (WARP, BLOCK_FENCE, SHARED_STORE)], ["STS STS"]),
    "a sum after a fence": ([(A, FENCE, "ATOMS.ADD RZ, [0x400], R3"), (WARP, SHARED_LOAD)], ["ATOMS LDS"]),
    "ldg after a store": ([(A, STORE), BARRIER, (WARP, LOAD.replace(".E", ".E.CONSTANT"))], ["STG LDG"]),
    "ldg before a store": ([(A, LOAD.replace(".E", ".E.CONSTANT"), STORE)], []),
    "an mbarrier": ([(A, INIT), BARRIER, (A, SHARED_STORE, ARRIVE), (WARP, TEST, SHARED_LOAD)], []),
    "a store after an arrival": (
        [(A, INIT), BARRIER, (A, ARRIVE, SHARED_STORE), (WARP, TEST, SHARED_LOAD)],
        ["STS LDS"],
    ),
    "an mbarrier's initialization": ([(A, INIT), (WARP, ARRIVE)], ["SYNCS SYNCS"]),
    "a copy": ([(A, COPY, COMMIT, WAIT, SHARED_LOAD, STORE)], []),
    "a copy in flight": ([(A, COPY, COMMIT, SHARED_LOAD, STORE, WAIT)], ["LDGSTS LDS", "LDGSTS STG"]),
    "the latest group": ([(A, COPY, COMMIT, "DEPBAR.LE SB0, 0x1", SHARED_LOAD)], ["LDGSTS LDS"]),
    "a barrier completes no copy": ([(A, COPY, COMMIT), BARRIER, (WARP, SHARED_LOAD)], ["LDGSTS LDS"]),
    "a bulk load": ([(A, INIT, BULK_LOAD, TEST, SHARED_LOAD)], []),
    "a bulk load in flight": ([(A, INIT, BULK_LOAD, SHARED_LOAD)], ["UBLKCP LDS"]),
    "a bulk store": ([(A, SHARED_STORE, "FENCE.VIEW.ASYNC.S", BULK_STORE, "UTMACMDFLUSH", WAIT)], []),
    "a wait for a bulk store's source": (
        [(A, BULK_STORE, "UTMACMDFLUSH", WAIT, SHARED_STORE, STORE, TICKET, VOLATILE_LOAD)],
        ["UBLKCP STG", "UBLKCP ATOMG", "UBLKCP LDG"],
    ),
    "a wait for a whole bulk store": (
        [(A, BULK_STORE, "UTMACMDFLUSH", f"{WAIT}; {ACQUIRE}", SHARED_STORE, LOAD, STORE, TICKET)],
        [],
    ),
    "no proxy fence": ([(A, SHARED_STORE, BULK_STORE, "UTMACMDFLUSH", WAIT)], ["proxy-fence STS UBLKCP"]),
    "an atomic with no proxy fence": (
        [(A, "ATOMS.ADD RZ, [0x400], R3"), BARRIER, (WARP, BULK_STORE, "UTMACMDFLUSH", WAIT)],
        ["proxy-fence ATOMS UBLKCP"],
    ),
    "equal stores around a bulk load": (
        [(A, INIT, "MOV R17, 0x1; STS [0x400], R17", BULK_LOAD), (WARP, "MOV R17, 0x1; STS [0x400], R17")],
        ["UBLKCP STS"],
    ),
    "an exit with a bulk store": ([(A, BULK_STORE, "UTMACMDFLUSH")], ["lifetime UBLKCP UBLKCP"]),
    "cluster: a fence": ([(A, SHARED_STORE, FENCE), CLUSTER, (BLOCK, PEER_LOAD), CLUSTER], []),
    "cluster: relaxed": ([(A, SHARED_STORE), CLUSTER, (BLOCK, PEER_LOAD), CLUSTER], ["STS LD"]),
    "cluster: not started": ([(BLOCK, PEER_LOAD), CLUSTER], ["lifetime LD LD"]),
    "cluster: exited": ([CLUSTER, (BLOCK, PEER_LOAD)], ["lifetime LD LD"]),
    "listing: two lanes": ([(A, STORE), (LANE, LOAD)], []),
}


@pytest.mark.parametrize("name", CASES)
def test_pairs(name):
    steps, expected = CASES[name]
    statements = tuple(Statement(who, text, poll="P1" in text) for who, *texts in steps for text in texts)
    cluster = 2 if name.startswith("cluster") else 1
    program = Program(statements, 4, 64, cluster, is_listing=name.startswith("listing"))
    kernel = program.kernel()
    opcodes = {each.address: each.form.opcode for each in kernel.internal.info.code.instructions}
    found = [f"{rule} {opcodes[one]} {opcodes[other]}" for rule, one, other in Oracle(kernel, program.request()).pairs]
    assert sorted(text.removeprefix("race ") for text in found) == sorted(expected)
    assert compare(program).agrees


@functools.cache
def compiled_litmus():
    return warplens.load(DATA / "litmus.cu", "sm_90")


@pytest.mark.parametrize(("rule", "name"), re.findall(r'\nLITMUS\("(.+)", (\w+)\)', (DATA / "litmus.cu").read_text()))
def test_compiled_litmus(rule, name):
    def rules(which):
        buffers = [np.zeros(128, np.uint32) for _ in range(3)]
        return {pair.rule for pair in racing_pairs(compiled_litmus()[f"{name}_{which}"], 2, 64, buffers)}

    assert (rules("good"), rules("bad")) == (set(), {rule})


def has_pairs(program):
    return bool(Oracle(program.kernel(), program.request()).pairs)


def test_random_programs_repeat_and_are_both_racy_and_clean():
    assert generate(5) == generate(5)
    assert 5 <= sum(has_pairs(generate(seed)) for seed in range(30)) <= 25


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_the_checker_agrees_on_random_programs(first):
    assert_agreement(range(first, first + 50))


@pytest.mark.parametrize("first", range(0, 60, 30))
def test_the_checker_agrees_on_programs_that_go_through_tiles(first):
    assert_agreement(range(first, first + 30), tiles.generate)


@pytest.mark.parametrize("seed", range(60, 68))
def test_the_findings_are_the_same_in_every_tier(seed):
    assert has_same_findings_in_all_tiers(tiles.generate(seed))


@pytest.mark.parametrize(("kind", "count"), [("stories", 100), ("tiles", 30)])
def test_compact_histories_give_the_same_verdicts_and_no_other_pairs(kind, count, monkeypatch):
    monkeypatch.setattr(layout, "EXACT_BUDGET", 0)
    for seed in range(200, 200 + count):
        outcome = compare(GENERATORS[kind](seed))
        assert outcome.has_same_verdict, f"seed {seed}\n{outcome}"


def test_shrinking_keeps_only_what_fails():
    racing = Statement(A, STORE), Statement(WARP, LOAD)
    program = Program((Statement(*BARRIER), racing[0], Statement(*SYNC_WARP), racing[1], Statement(A, FENCE)))
    assert shrink(program, has_pairs).statements == racing
