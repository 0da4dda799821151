"""Make random programs from a seed in which whole blocks go through tiles of memory, as everyday kernels do.

These take the checker's fastest paths: repeated patterns, merged loads, logs, rows, and copies that outlast a barrier.
In each round the threads fill a tile, synchronize, and read it. About half of the programs are then damaged.
"""

import random

from oracle.programs import EVERYONE, SHARED_START, Program, Statement, Threads

_WIDTHS = {1: ".U8", 2: ".U16", 4: "", 8: ".64", 16: ".128"}
_BARRIER = Statement(EVERYONE, "BAR.SYNC.DEFER_BLOCKING 0x0")
_SYNC_WARP = Statement(EVERYONE, "WARPSYNC.ALL")
_COMMIT = Statement(EVERYONE, "LDGDEPBAR")
_PROXY_FENCE = Statement(EVERYONE, "FENCE.VIEW.ASYNC.S")
_WAITS = ("BAR", "WARPSYNC", "DEPBAR", "WARPGROUP", "FENCE")
_TILE = 2048
"""Each block has half of a global tile. The last tile is the input, which only a damaged program writes."""
_INPUT = 3 * _TILE
_SOME = [EVERYONE] * 5 + [Threads(0, 0xFFFE), Threads(0, 0xFFEF), Threads(32, 0xFFDF), Threads(0, 0xFFF8)]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.blocks, self.threads = self.pick(1, 2, 2), self.pick(48, 64, 64, 64)
        self.stride = _TILE // 2

    def pick(self, *choices):
        return self.random.choice(choices)

    def address(self, is_shared, size, mask=63, flip=0, is_own=True):
        """Return code that points R6 at the element `thread & mask ^ flip`, and an operand that lacks its offset."""
        index = f"LOP3.LUT R5, R0, {mask:#x}, RZ, 0xc0, !PT; LOP3.LUT R5, R5, {flip:#x}, RZ, 0x3c, !PT"
        index += f"; IMAD R5, R5, {size:#x}, RZ"
        if is_shared:
            return f"{index}; IADD3 R6, R5, {SHARED_START:#x}, RZ", "[R6+{:#x}]"
        index += f"; IMAD R5, R2, {self.stride:#x}, R5" * is_own
        return f"{index}; IMAD.WIDE.U32 R6, R5, 0x1, R10", "desc[UR4][R6.64+{:#x}]"

    def by_some(self, text):
        return Statement(self.pick(*_SOME), text, self.pick("guard", "branch"))

    def loads(self, is_shared, tile, size, flip, count, is_own=True):
        """Return `count` loads from one base. Several go through neighbouring elements, and may repeat."""
        mask = 63 if count == 1 else self.pick(0, 7, 15, 31, 0x38)
        code, operand = self.address(is_shared, size, mask, flip & mask, is_own)
        opcode = f"LDS{_WIDTHS[size]}" if is_shared else f"LDG.E{_WIDTHS[size]}"
        for _ in range(count):
            place = operand.format(tile + size * self.random.randrange(64 - mask))
            code += f"; MOV R16, RZ; @ {opcode} R16, {place}; IADD3 R20, R20, R16, RZ"
        return self.by_some(code)

    def store(self, is_shared, tile, size, flip, mask=63):
        code, operand = self.address(is_shared, size, mask, flip)
        value = self.pick("R3", "R3", "0x1")
        code += "".join(f"; MOV R{16 + word}, {value}" for word in range((size + 3) // 4))
        opcode = f"STS{_WIDTHS[size]}" if is_shared else f"STG.E{_WIDTHS[size]}"
        return Statement(EVERYONE, f"{code}; {opcode} {operand.format(tile)}, R16")

    def copy(self, tile, size, flip, mask=63):
        code, source = self.address(False, size, mask, flip, is_own=False)
        copy = f"LDGSTS.E{_WIDTHS[size]} [R5+{SHARED_START + tile:#x}], {source.format(_INPUT)}"
        return Statement(EVERYONE, f"{code}; {copy}")

    def sizes(self):
        size = self.pick(1, 2, 2, 4, 4, 4, 8, 16)
        return size, self.pick(size, size, size, max(size // 2, 1), min(size * 2, 16))

    def exchange(self):
        """Return a round in which the threads fill a tile, and read their own elements, their warp's or any."""
        is_shared, tile = self.pick(True, True, False), _TILE * self.random.randrange(3)
        (size, other), flip = self.sizes(), self.pick(0, 0, 0, 1, 8, 32)
        reach = self.pick("own", "warp", "block", "block", "block")
        fill = [self.loads(False, _INPUT, other, flip, self.pick(1, 1, 3), is_own=False)] * self.pick(0, 1)
        fill += [self.store(is_shared, tile, size, flip)]
        if reach == "own":
            return [
                self.loads(is_shared, tile, size, flip, 1),
                *fill,
                self.loads(is_shared, tile, size, flip, 1),
                _BARRIER,
            ]
        if reach == "warp":
            return [*fill, _SYNC_WARP, self.loads(is_shared, tile, size, flip ^ self.pick(1, 16), 1), _BARRIER]
        reads = [
            self.loads(is_shared, tile, other, self.pick(0, 33), self.pick(1, 2, 4)) for _ in range(self.pick(1, 2))
        ]
        return [*fill, _BARRIER, *reads, _BARRIER]

    def pipeline(self):
        """Return rounds in which one tile is read while a copy to the next is still running."""
        size, flip = self.pick(4, 8, 16), self.pick(0, 0, 1)
        statements = [self.copy(0, size, flip), _COMMIT]
        for stage in range(self.pick(1, 2, 3)):
            statements += [self.copy(_TILE * (~stage & 1), size, flip), _COMMIT]
            statements += [Statement(EVERYONE, "DEPBAR.LE SB0, 0x1"), _BARRIER]
            statements += [self.loads(True, _TILE * (stage & 1), size, 33, self.pick(1, 3)), _BARRIER]
        return [*statements, Statement(EVERYONE, "DEPBAR.LE SB0, 0x0"), _BARRIER]

    def stencil(self):
        """Return steps in which each thread reads three neighbours from one global tile, and writes the other."""
        statements = []
        for step in range(self.pick(3, 4, 5)):
            code, operand = self.address(False, 4)
            for neighbour in range(3):
                place = operand.format(_TILE * (step & 1) + 4 * neighbour)
                code += f"; LDG.E R16, {place}; IADD3 R20, R20, R16, RZ"
            statements += [
                Statement(EVERYONE, f"{code}; STG.E {operand.format(_TILE * (~step & 1) + 4)}, R3"),
                _BARRIER,
            ]
        return statements

    def update(self):
        """Return a round in which the threads read and overwrite their own elements of a global tile, a part at a time.

        Other threads may read an element too, which is a race unless the writer's warp has synchronized with them.
        """
        size, tile = self.pick(1, 2, 4), _TILE * self.random.randrange(3) + self.pick(0, 4)
        statements = []
        for part in (tile + 64 * size * number for number in range(3)):
            own = self.loads(False, part, size, 0, 1)._replace(threads=EVERYONE)
            other = [self.loads(False, part, size, self.pick(1, 32), 1), *self.pick([], [_SYNC_WARP], [_BARRIER])]
            statements += [
                own,
                *self.pick([], [], [], [own], other),
                self.store(False, part, size, self.pick(*[0] * 9, 32)),
            ]
        return [*statements, _BARRIER]

    def tally(self):
        """Return a round in which all blocks add to the same few words, which a block may then read too early."""
        code, operand = self.address(False, 4, self.pick(0, 1, 7), is_own=False)
        place = operand.format(_INPUT + _TILE - 32)
        early = Statement(Threads(self.pick(0, 33, 128)), f"{code}; LDG.E R16, {place}; IADD3 R20, R20, R16, RZ")
        add = self.by_some(f"{code}; @ REDG.E.ADD.STRONG.GPU {place}, R3")
        return [add, _BARRIER, *[early] * self.pick(0, 0, 1)]

    def products(self):
        """Return a pipeline for one warpgroup, whose matrix unit reads tiles that the threads copy or store."""

        def fill(tile):
            if self.pick(True, True, False):
                return [self.copy(tile, 16, 0, 127), _COMMIT]
            return [self.store(True, tile, 16, 0, 127), _COMMIT]

        statements = fill(0)
        for stage in range(self.pick(2, 3)):
            descriptor = SHARED_START + _TILE * (stage % 3) >> 4 | 8 << 16
            product = f"UMOV UR8, {descriptor:#x}; UMOV UR9, 0x10; UMOV UR10, {descriptor:#x}; UMOV UR11, 0x10"
            product += "; WARPGROUP.ARRIVE; HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0"
            statements += [*fill(_TILE * ((stage + 1) % 3)), Statement(EVERYONE, "DEPBAR.LE SB0, 0x1"), _PROXY_FENCE]
            statements += [_BARRIER, Statement(EVERYONE, product)]
            statements += [Statement(EVERYONE, f"WARPGROUP.DEPBAR.LE gsb0, {self.pick(0, 0, 1):#x}"), _BARRIER]
        return [*statements, Statement(EVERYONE, "DEPBAR.LE SB0, 0x0; WARPGROUP.DEPBAR.LE gsb0, 0x0")]

    def damage(self, statements):
        position = self.random.randrange(len(statements))
        kind = self.pick("drop", "drop", "store", "load")
        is_shared, tile, size = self.pick(True, False), _TILE * self.random.randrange(4), self.sizes()[0]
        if kind == "store":
            statements.insert(position, self.store(is_shared, tile, size, self.pick(0, 1, 32), self.pick(63, 63, 31)))
        elif kind == "load":
            statements.insert(position, self.loads(is_shared, tile, size, 0, self.pick(1, 3), self.pick(True, False)))
        else:
            waits = [at for at, each in enumerate(statements) if each.text.startswith(_WAITS)]
            del statements[self.pick(*waits or [position])]

    def program(self):
        rounds = [
            self.pick(*[self.exchange] * 5, self.update, self.update, self.pipeline, self.stencil, self.tally)
            for _ in range(self.pick(1, 2, 3))
        ]
        if self.random.random() < 0.1:
            rounds, self.blocks, self.threads = [self.products], 1, 128
        statements = [statement for each in rounds for statement in each()]
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            self.damage(statements)
        schedule = self.pick(None, None, None, self.random.randrange(1, 1000))
        return Program(tuple(statements), self.blocks, self.threads, 1, schedule)


def generate(seed):
    """Return the program of a seed."""
    return Writer(seed).program()
