"""Make random concurrent programs from a seed.

A program interleaves a few *stories*. In a story, groups of threads hand one piece of memory on from each to the next,
by some correct synchronization. About half of the programs are then damaged: a statement is dropped, moved, weakened or
given to other threads, or stray accesses are added. The generator does not say what races; only the oracle does.
"""

import itertools
import random
from typing import NamedTuple

from oracle.programs import BLOCK_IDS, EVERYONE, SHARED_START, Program, Statement, Threads

_WIDTHS = {1: ".U8", 2: ".U16", 4: "", 8: ".64", 16: ".128"}
_SYNC_WARP = Statement(EVERYONE, "WARPSYNC.ALL")
_BARRIER = Statement(EVERYONE, "BAR.SYNC.DEFER_BLOCKING 0x0")
_CLUSTER_BARRIER = Statement(EVERYONE, "WARPSYNC.ALL; UCGABAR_ARV; UCGABAR_WAIT")
_ACQUIRE = "@ CCTL.IVALL"
_WEAKER = [(".GPU", ".CTA"), ("STRONG.GPU", "STRONG.SM"), (".STRONG.GPU", ""), ("SB0, 0x0", "SB0, 0x1")]


class Place(NamedTuple):
    """Some memory: in the shared memory of the block `home`, or in global memory if that is None."""

    home: int | None
    offset: int


class _Writer:
    """Writes one program. Most methods return a list of statements."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.blocks, self.cluster = self.pick((1, 1), (2, 1), (2, 1), (3, 1), (2, 2), (2, 2), (4, 2))
        self.threads = self.pick(32, 40, 64, 64, 64, 96 if self.blocks < 3 else 64)
        self.setup = []
        self._data = itertools.count(0, 512)
        self._flags = itertools.count(7168, 8)
        self._names = itertools.cycle(range(1, 16))

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def by(self, threads, text, poll=False):
        return Statement(threads, text, self.pick(*["guard", "branch"] * 8, "apart"), poll)

    def group(self, blocks, free):
        """Choose a group of threads of one warp, in one of some blocks."""
        warp = self.random.randrange(0, self.threads, 32)
        return Threads(self.pick(*blocks) * BLOCK_IDS + warp + (self.random.randrange(4) & ~free), free)

    def cluster_of(self, block):
        return range(block - block % self.cluster, block - block % self.cluster + self.cluster)

    def address(self, threads, place, size=0):
        """Return code that puts each lane's address in R6, the space's letter for an opcode, and the operand."""
        index = f"LOP3.LUT R5, R3, {threads.free & 31:#x}, RZ, 0xc0, !PT"
        if threads.free and self.chance(0.3):
            index += "; LOP3.LUT R5, R5, 0x1, RZ, 0x3c, !PT"
        if place.home is None:
            code = f"{index}; IMAD.WIDE.U32 R6, R5, {size:#x}, R10"
            return code, self.pick("G", "G", "G", ""), f"desc[UR4][R6.64+{place.offset:#x}]"
        if place.home == threads.block and self.chance(0.85):
            return f"{index}; IMAD R6, R5, {size:#x}, RZ", "S", f"[R6+{SHARED_START + place.offset:#x}]"
        code = f"{index}; MOV R6, {self.in_cluster(place):#x}; IMAD R6, R5, {size:#x}, R6; MOV R7, R13"
        return code, "", "desc[UR4][R6.64]"

    def in_cluster(self, place):
        return place.home % self.cluster << 24 | SHARED_START + place.offset

    def load(self, threads, place, size, scope="", use="IADD3 R20, R20, R16, RZ", poll=False):
        code, space, operand = self.address(threads, place, size)
        modifiers = _WIDTHS[size] if space == "S" else f".E{_WIDTHS[size]}{scope}"
        return self.by(threads, f"{code}; MOV R16, RZ; @ LD{space}{modifiers} R16, {operand}; {use}", poll)

    def store(self, threads, place, size, scope="", value=None):
        code, space, operand = self.address(threads, place, size)
        modifiers = _WIDTHS[size] if space == "S" else f".E{_WIDTHS[size]}{scope}"
        value = value or self.pick("R3", "R3", "0x1", "0x101", hex(self.random.getrandbits(31)))
        values = "; ".join(f"MOV R{16 + word}, {value}" for word in range((size + 3) // 4))
        return self.by(threads, f"{code}; {values}; @ ST{space}{modifiers} {operand}, R16")

    def atomic(self, threads, place, size, scope, operation, value="0x1", use="", poll=False):
        """Return an atomic. It discards its result, unless it has a `use` for R16. A swap expects zero."""
        code, space, operand = self.address(threads, place, size)
        code += f"; MOV R16, RZ; MOV R18, {value}; MOV R19, RZ; MOV R22, RZ; MOV R23, RZ"
        sources = "R22, R18" if operation == "CAS" else "R18"
        modifiers, result = f".{operation}{_WIDTHS[size]}", "R16" if use else "RZ"
        if space == "S":
            text = f"ATOMS{modifiers} {result}, {operand}, {sources}"
        elif not use and operation == "ADD":
            text = f"RED{space}.E{modifiers}{scope} {operand}, {sources}"
        else:
            text = f"ATOM{space}.E{modifiers}{scope} PT, {result}, {operand}, {sources}"
        return self.by(threads, f"{code}; @ {text}; {use}", poll)

    def update(self, threads, place, scope, swaps):
        """Return a load of a global word, and then a compare-and-swap that expects its value or a store of one more.

        At some places, the swap is on the word beside the load's.
        """
        code, _, operand = self.address(threads, place, 4)
        swapped = f"desc[UR4][R6.64+{place.offset ^ 4:#x}]" if place.offset & 8 else operand
        swap = f"ATOMG.E.CAS.STRONG.GPU PT, R17, {swapped}, R16, R3"
        store = f"IADD3 R16, R16, 0x1, RZ; STG.E{scope} {operand}, R16"
        return self.by(threads, f"{code}; LDG.E{scope} R16, {operand}; {swap if swaps else store}")

    def access(self, threads, place, size, is_volatile=False):
        """Return any access by the threads themselves."""
        scopes = ["", "", "", "", "", ".STRONG.SM", ".STRONG.GPU", ".STRONG.SYS"]
        scope = ".STRONG.SYS" if is_volatile else self.pick(*scopes)
        kind = self.pick(*["load", "store"] * 5, "atomic", "atomic", "update", "rare")
        is_global_word = place.home is None and place.offset % 4 == 0
        if kind == "atomic" and size in (4, 8):
            use = self.pick("", "IADD3 R20, R20, R16, RZ")
            return [self.atomic(threads, place, size, scope or ".STRONG.GPU", self.pick("ADD", "EXCH", "CAS"), use=use)]
        if kind == "update" and is_global_word:
            return [self.update(threads, place, scope, swaps=self.chance(0.5))]
        if kind == "rare":
            output = "LDC.64 R8, c[0x0][0x218]; IMAD.WIDE.U32 R8, R3, 0x4, R8; @P2 STG.E desc[UR4][R8.64], R16"
            in_odd_lanes = f"LOP3.LUT R5, R3, 0x1, RZ, 0xc0, !PT; ISETP.NE.AND P2, PT, R5, RZ, PT; {output}"
            choice = "ISETP.EQ.AND P2, PT, R16, 0x7, PT; @P2 BRA next"
            use = self.pick("", in_odd_lanes, f"{choice}; MOV R20, RZ", f"{choice}; MOV R8, RZ")
            return [self.load(threads, place, size, scope, use)._replace(style="branch")]
        if kind == "load" and is_global_word and self.chance(0.1):
            code, _, operand = self.address(threads, place, 4)
            return [self.by(threads, f"{code}; LDG.E.CONSTANT R16, {operand}; IADD3 R20, R20, R16, RZ")]
        return [(self.load if kind == "load" else self.store)(threads, place, size, scope)]

    def mbarrier(self, block, count=1):
        """Return the place of a new mbarrier, which the setup initializes."""
        place, left = Place(block, next(self._flags)), (1 << 20) - count
        values = f"UMOV UR8, {left << 1:#x}; UMOV UR9, {left << 11:#x}; UMOV UR10, {SHARED_START + place.offset:#x}"
        self.setup += [Statement(Threads(block * BLOCK_IDS), f"{values}; SYNCS.EXCH.64 URZ, [UR10], UR8")]
        return place

    def arrive(self, threads, mbarrier, expected=0):
        form = "" if expected else ".A1T0"
        code = f"MOV R6, {self.in_cluster(mbarrier):#x}; MOV R16, {expected:#x}"
        remote = "" if mbarrier.home == threads.block else ".RED"
        return self.by(threads, f"{code}; @ SYNCS.ARRIVE.TRANS64{remote}{form} RZ, [R6], R16")

    def test(self, threads, mbarrier, phase=0):
        code = f"MOV R6, {SHARED_START + mbarrier.offset:#x}; MOV R16, {phase << 31:#x}"
        return self.by(threads, f"{code}; SYNCS.PHASECHK.TRANS64 P1, [R6], R16", poll=True)

    def copy(self, threads, place, size):
        """Return an asynchronous copy from or to a place, with the wait for it."""
        other = Place(threads.block if place.home is None else None, next(self._data) % 2048 + 5120)
        shared, far = (other, place) if place.home is None else (place, other)
        leader, kind = threads.leader, self.pick("small", "small", "load", "store")
        if shared.home != threads.block:
            return self.store_to_peer(leader, shared)
        if kind == "small":
            size = max(size, 4)
            code, _, operand = self.address(threads, far, size)
            target = f"[R8+{SHARED_START + shared.offset:#x}]"
            copy = self.by(
                threads, f"{code}; IMAD R8, R5, {size:#x}, RZ; @ LDGSTS.E{_WIDTHS[size]} {target}, {operand}"
            )
            if self.chance(0.7):
                return [copy, *self.commit_and_wait(threads, "LDGDEPBAR")]
            mbarrier = self.mbarrier(threads.block)
            arrival = f"UMOV UR8, {SHARED_START + mbarrier.offset:#x}; ARRIVES.LDGSTSBAR.64.ARVCNT [UR8]"
            return [copy, Statement(leader, arrival), self.test(threads, mbarrier)]
        count = max(size * (threads.free + 1), 16)
        code = f"UMOV UR8, {self.in_cluster(shared):#x}; UIADD3 UR10, UR6, {far.offset:#x}, URZ; UMOV UR11, UR7"
        code += f"; UMOV UR12, {count // 16:#x}"
        fence = Statement(leader, "FENCE.VIEW.ASYNC.S")
        if kind == "store":
            copy = Statement(leader, f"{code}; UBLKCP.G.S [UR10], [UR8], UR12")
            *commits, wait = self.commit_and_wait(leader, "UTMACMDFLUSH")
            wait = Statement(leader, wait.text + "; CCTL.IVALL" * self.chance(0.7))
            return [*[fence] * self.chance(0.8), copy, *commits, wait]
        mbarrier = self.mbarrier(threads.block)
        copy = Statement(leader, f"{code}; UMOV UR9, {self.in_cluster(mbarrier):#x}; UBLKCP.S.G [UR8], [UR10], UR12")
        return [fence, self.arrive(leader, mbarrier, count), copy, self.test(threads, mbarrier)]

    def commit_and_wait(self, threads, commit):
        empty_groups = self.pick(0, 0, 1, 2)
        return [Statement(threads, commit)] * (1 + empty_groups) + [
            Statement(threads, f"DEPBAR.LE SB0, {empty_groups:#x}")
        ]

    def store_to_peer(self, thread, place):
        """Return an `st.async`. A thread of the peer waits for it, and then tells the storing thread."""
        mbarrier, peer = self.mbarrier(place.home), self.group([place.home], 0)
        code = f"MOV R6, {self.in_cluster(place):#x}; MOV R7, {self.in_cluster(mbarrier):#x}; @ STAS [R6.64], R3"
        waiting = [self.arrive(peer, mbarrier, 4), self.by(thread, code), self.test(peer, mbarrier)]
        return [*waiting, *self.through_mbarrier(peer, thread)]

    def through_mbarrier(self, giver, taker):
        """Hand over in an mbarrier's first or second phase."""
        mbarrier, phase = self.mbarrier(taker.block), self.pick(0, 0, 1)
        first = [self.arrive(giver, mbarrier), self.test(taker, mbarrier)] * phase
        return [*first, self.arrive(giver, mbarrier), self.test(taker, mbarrier, phase), self.by(taker, _ACQUIRE)]

    def fence(self, threads, is_near):
        return self.by(threads, f"@ MEMBAR.{self.pick('SC', 'ALL')}{'.CTA' if is_near else '.GPU'}")

    def flag(self, giver, taker):
        is_shared = taker.block in self.cluster_of(giver.block) and self.chance(0.3)
        return Place(taker.block if is_shared else None, next(self._flags))

    def through_flag(self, giver, taker):
        """Hand over by a release and an acquire, perhaps with a third thread's atomic between them."""
        flag, is_near = self.flag(giver, taker), giver.block == taker.block and self.chance(0.7)
        scope = ".STRONG.SM" if is_near else self.pick(".STRONG.GPU", ".STRONG.GPU", ".STRONG.SYS")
        statements = [self.fence(giver, is_near)]
        if self.chance(0.5):
            statements += [self.store(giver, flag, 4, scope, "0x1")]
        else:
            statements += [self.atomic(giver, flag, 4, scope, self.pick("ADD", "EXCH"))]
        if self.chance(0.25):
            third = self.group([giver.block], 0)
            statements += [self.atomic(third, flag, 4, scope, "ADD", use="IADD3 R20, R20, R16, RZ")]
        is_set = "ISETP.NE.AND P1, PT, R16, RZ, PT"
        if self.chance(0.5):
            statements += [self.load(taker, flag, 4, scope, is_set, poll=True)]
        else:
            statements += [self.atomic(taker, flag, 4, scope, "ADD", "RZ", is_set, poll=True)]
        statements += [] if is_near else [self.pick(self.by(taker, _ACQUIRE), self.by(taker, _ACQUIRE), _BARRIER)]
        return statements + [self.store(taker, flag, 4, value="RZ")] * self.chance(0.15)

    def hand_over(self, giver, taker):
        """Order all that one group has done before all that another will do."""
        ways = ["flag", "flag"]
        if taker.block in self.cluster_of(giver.block):
            ways += ["mbarrier"] + ["cluster"] * (self.cluster > 1)
        if giver.block == taker.block:
            ways += (
                ["barrier", "named"] if giver.first >> 5 != taker.first >> 5 else ["warp", "warp", "mask", "shuffle"]
            )
        way = self.pick(*ways)
        if way in ("flag", "mbarrier"):
            middle = (self.through_flag if way == "flag" else self.through_mbarrier)(giver.leader, taker.leader)
            return [_SYNC_WARP] * bool(giver.free) + middle + [_SYNC_WARP] * bool(taker.free)
        if way == "cluster":
            return [self.fence(giver, False), _CLUSTER_BARRIER, self.by(taker, _ACQUIRE)]
        if way == "named":
            name, kind = next(self._names), self.pick("ARV", "SYNC")
            sides = f"LOP3.LUT R5, R3, 0xffe0, RZ, 0xc0, !PT; ISETP.EQ.AND P1, PT, R5, {giver.first & ~31:#x}, PT"
            sides += f"; ISETP.EQ.AND P2, PT, R5, {taker.first & ~31:#x}, PT"
            return [Statement(EVERYONE, f"{sides}; @P1 BAR.{kind} {name:#x}, 0x40; @P2 BAR.SYNC {name:#x}, 0x40")]
        if way == "mask":
            free = 31 if 31 in (giver.free, taker.free) else self.pick(3, 3, 7, 1)
            first = giver.first & ~free
            return [Statement(Threads(first, free), f"WARPSYNC {(1 << free + 1) - 1 << first % 32:#x}")]
        if way == "shuffle":
            return [Statement(EVERYONE, self.pick("SHFL.BFLY PT, R8, R3, 0x1, 0x1f", "VOTE.ANY R8, PT, PT"))]
        return [_BARRIER if way == "barrier" else _SYNC_WARP]

    def place(self):
        """Return a new place, and the blocks that can reach it."""
        home = self.pick(None, self.random.randrange(self.blocks))
        blocks = range(self.blocks) if home is None else self.pick([home], self.cluster_of(home))
        return Place(home, next(self._data) % 5120), blocks

    def relay(self, place, blocks):
        """Return a story in which a place passes through a few groups."""
        free, size = self.pick(0, 0, 0, 1, 3, 31), self.pick(1, 2, 4, 4, 4, 4, 8, 16)
        groups = [self.group(blocks, free) for _ in range(self.pick(2, 2, 3, 4))]
        is_volatile, statements = self.chance(0.15), []
        for position, group in enumerate(groups):
            statements += self.hand_over(groups[position - 1], group) if position else []
            if 0 < position < len(groups) - 1 and self.chance(0.4):
                continue  # This group only passes the order on.
            width = self.pick(*_WIDTHS) if self.chance(0.2) else size
            is_copy = self.chance(0.25)
            statements += self.copy(group, place, width) if is_copy else self.access(group, place, width, is_volatile)
        return statements

    def locked(self, place, blocks):
        """Return a story in which threads use a place under a lock, which some forget to acquire."""
        lock, is_volatile, statements = Place(None, next(self._flags)), self.chance(0.6), []
        for thread in [self.group(blocks, 0) for _ in range(self.pick(2, 3))]:
            is_free = "ISETP.EQ.AND P1, PT, R16, RZ, PT"
            operation = self.pick("CAS", "CAS", "EXCH")
            statements += [self.atomic(thread, lock, 4, ".STRONG.GPU", operation, "0x1", is_free, poll=True)]
            statements += [self.by(thread, _ACQUIRE)] * self.chance(0.8) + self.access(thread, place, 4, is_volatile)
            statements += [self.fence(thread, False), self.atomic(thread, lock, 4, ".STRONG.GPU", "EXCH", "RZ")]
        return statements

    def contended(self, place, blocks):
        """Return a story in which threads use a place at once, with strong accesses that mostly suit each other."""
        size, statements = self.pick(4, 8), []
        for threads in [self.group(blocks, self.pick(0, 0, 1)) for _ in range(self.pick(2, 3, 4))]:
            width = self.pick(2, 4, 8) if self.chance(0.15) else size
            scope = self.pick(".STRONG.SM", *[".STRONG.GPU", ".STRONG.SYS"] * 4)
            kind = self.pick("atomic", "atomic", "load", "store", "update")
            if kind == "update" and place.home is None:
                statements += [self.update(threads, place, ".STRONG.SYS", swaps=False)]
            elif kind in ("load", "store"):
                statements += [(self.load if kind == "load" else self.store)(threads, place, width, scope)]
            else:
                use = self.pick("", "IADD3 R20, R20, R16, RZ")
                statements += [self.atomic(threads, place, max(width, 4), scope, self.pick("ADD", "EXCH"), use=use)]
        return statements

    def staged(self, place, blocks):
        """Return a story in which one group fills a place, and another then copies it or overwrites it by a copy."""
        giver = self.group(blocks, self.pick(0, 3))
        taker = self.group([giver.block if place.home is None else place.home], 0)
        return [self.store(giver, place, 4), *self.hand_over(giver, taker), *self.copy(taker, place, 16)]

    def stray(self, place, blocks):
        """Return an access with no synchronization, which may start inside a wider one."""
        size = self.pick(*_WIDTHS, 4, 4)
        inside = place._replace(offset=place.offset + self.pick(0, 0, size))
        return self.access(self.group(blocks, self.pick(0, 0, 1, 3)), inside, size, self.chance(0.2))

    def damage(self, statements, places):
        position = self.random.randrange(len(statements))
        statement = statements[position]
        kind = self.pick(*["drop", "unfence", "weaken", "stray"] * 2, "move", "threads", "exit")
        if kind == "unfence":  # Remove every fence or wait of one sort.
            opcode = self.pick("CCTL", "CCTL", "FENCE", "MEMBAR", "DEPBAR.LE")
            if any(opcode in each.text for each in statements):
                statements[:] = [each for each in statements if opcode not in each.text]
                return
        if kind == "weaken":
            old, new = self.pick(*_WEAKER)
            wanted = "MEMBAR" if new == ".CTA" else "" if new else "STG"
            found = [at for at, each in enumerate(statements) if old in each.text and wanted in each.text]
            if found:
                position = self.pick(*found)
                statements[position] = statements[position]._replace(text=statements[position].text.replace(old, new))
                return
        if kind == "move":
            statements.insert(max(position + self.pick(-2, -1, 1, 2), 0), statements.pop(position))
        elif kind == "threads" and not statement.threads.free:
            statements[position] = statement._replace(threads=self.group([statement.threads.block], 0))
        elif kind == "stray":
            statements[position:position] = self.stray(*self.pick(*places))
        elif kind == "exit":
            statements.insert(position, Statement(self.group(range(self.blocks), 0), "@ EXIT", "guard"))
        else:
            del statements[position]

    def program(self):
        places = [self.place() for _ in range(self.pick(1, 1, 2, 2, 3))]
        stories = [self.pick(*[self.relay] * 5, self.locked, self.contended, self.staged)(*place) for place in places]
        turns = [number for number, story in enumerate(stories) for _ in story]
        if self.chance(0.5):
            self.random.shuffle(turns)
        body = [stories[number].pop(0) for number in turns]
        if self.cluster > 1:
            statements = [*self.setup, _CLUSTER_BARRIER, *body, Statement(EVERYONE, "MEMBAR.ALL.GPU"), _CLUSTER_BARRIER]
        else:
            statements = [*self.setup, *[_BARRIER] * bool(self.setup), *body]
        for _ in range(self.pick(0, 0, 0, 1, 1, 1, 2, 4)):
            if len(statements) > 1:
                self.damage(statements, places)
        schedule = self.pick(None, self.random.randrange(1, 1000))
        return Program(tuple(statements), self.blocks, self.threads, self.cluster, schedule, self.chance(0.1))


def generate(seed):
    """Return the program of a seed."""
    return _Writer(seed).program()
