"""What the memory model needs to know of each instruction, read from its text and from the flow of its values."""

import re
from collections import defaultdict
from functools import cached_property

from warplens.ir.effects import Branch, Call, Control, Semantics, Space, Write
from warplens.ir.routines import Routine

ATOMICS = {"ATOM", "ATOMG", "ATOMS", "RED", "REDG", "UREDGR"}
LOADS = {"LD", "LDU", "LDG", "LDS", "LDSM"}
COLLECTIVES = {"SHFL", "VOTE", "VOTEU", "MATCH", "REDUX", "CREDUX", "ELECT"}
WARPGROUP_PRODUCTS = {"HGMMA", "IGMMA", "QGMMA", "BGMMA"}
MATRIX = {"HMMA", "IMMA", "BMMA", "QMMA", "OMMA", "DMMA", "LDSM", "STSM", "MOVM"} | WARPGROUP_PRODUCTS
_SUMS_AND_PRODUCTS = re.compile(r"(VIADD|[IFDH]ADD|[IFDH]MUL|[FDH]FMA|IMAD(?!\.MOV)|XMAD|LEA)")
_PTX_ACCESS = re.compile(r"\b(?:ld|st|atom|red)\.\S+")


def is_arithmetic(instruction, meaning):
    """Whether an instruction only computes each lane's registers from that lane's own."""
    opcode = instruction.form.opcode
    if instruction.members or opcode in COLLECTIVES | MATRIX or opcode == "R2UR":
        return False
    if opcode in ("LDC", "ULDC", "LDCU"):
        return not meaning.accesses
    return all(isinstance(e, Write) or isinstance(e, Call) and isinstance(e.routine, Routine) for e in meaning.effects)


def registers_of(meaning):
    """Return the ordinary registers that an instruction reads or writes."""
    return {register for register in (*meaning.reads, *meaning.writes) if register.file == "R"}


def matrix_registers(flow):
    """Return the registers that the matrix instructions of a warpgroup use."""
    pairs = zip(flow.code.instructions, flow.meanings, strict=True)
    products = (meaning for instruction, meaning in pairs if instruction.form.opcode in WARPGROUP_PRODUCTS)
    return {register for meaning in products if isinstance(meaning, Semantics) for register in registers_of(meaning)}


class Sites(dict):
    """Maps the address of each of a kernel's instructions to its `Site`."""

    def __init__(self, kernel, launch):
        self.info = kernel.internal.info
        self.facts = kernel.internal.facts
        self.instructions = self.facts.code.instructions
        self.ptx = self.info.read_ptx_lines()
        self.matrix_registers = matrix_registers(launch.executable.flow)
        self.readers = defaultdict(list)
        for reader, registers in self.facts.producers.of.items():
            for register, producers in registers.items():
                for producer in producers:
                    self.readers[producer].append((reader, register))
        super().__init__({each.address: Site(self, each) for each in launch.executable.instructions})

    def at(self, index):
        return self[self.instructions[index].address]

    @cached_property
    def has_payloads(self):
        return any(site.is_payload for site in self.values())

    @cached_property
    def polls(self):
        """Whether any strong load decides a branch or a guard."""
        return any(site.opcode in LOADS and site.is_strong and site.decides for site in self.values())

    @cached_property
    def polls_shared_memory(self):
        return any(site.may_poll for site in self.values())

    @cached_property
    def may_use_flags(self):
        """Whether there is a fence, or a strong load in a loop that decides a branch or a guard."""
        own = [site for site in self.values() if site.index is not None]
        loads = (site for site in own if site.opcode in LOADS and site.is_strong and site.decides)
        return any(site.opcode == "MEMBAR" for site in own) or any(site.loops for site in loads)


class Site:
    """One instruction. `index` is None in the driver's functions, whose values are not followed."""

    def __init__(self, sites, instruction):
        self._sites = sites
        self.instruction = instruction
        self.address = instruction.address
        self.index = sites.facts.code.index_at.get(instruction.address)
        self.meaning = sites.facts.semantics.get(self.index)
        self.opcode = instruction.form.opcode
        self.modifiers = instruction.form.modifiers
        self.is_atomic = self.opcode in ATOMICS
        self.is_barrier = self.opcode == "BAR" or self.opcode == "WARPGROUP" and self.has("WAIT")
        self.is_bulk = self.opcode in ("UBLKCP", "UBLKRED", "UTMASTG", "UTMAREDG")
        self.is_matrix_fence = self.opcode == "WARPGROUP" and self.has("ARRIVE")

    def has(self, *modifiers):
        return any(each in self.modifiers for each in modifiers)

    @cached_property
    def operands(self):
        """The text of each operand."""
        text = re.sub(r"^@\S+\s+", "", self.instruction.text.strip())
        return [each.strip() for each in text.partition(" ")[2].split(",")]

    @cached_property
    def registers(self):
        """The registers that this instruction shares with any matrix instruction of a warpgroup."""
        return registers_of(self.meaning) & self._sites.matrix_registers

    @cached_property
    def is_strong(self):
        locks = self.opcode.endswith(("LK", "UL"))
        return self.is_atomic or locks or self.opcode == "USTGR" or self.has("STRONG", "MMIO", "CV", "CG", "WT")

    @cached_property
    def is_volatile(self):
        return self.is_strong and not self.is_atomic and self.has("SYS", "CV", "WT")

    @cached_property
    def is_payload(self):
        """Whether this is a strong load that decides no branch or guard."""
        return self.opcode in LOADS and self.is_strong and self.index is not None and not self.decides

    @cached_property
    def signals(self):
        """Whether this is a thread's own strong write, in a kernel with a payload that it could signal."""
        is_write = self.is_strong and self.opcode not in LOADS and not self.unit
        return is_write and self.index is not None and self._sites.has_payloads

    @cached_property
    def discards_result(self):
        if self.opcode.startswith("ATOM"):
            return "RZ" in self.operands[: next(i for i, text in enumerate(self.operands) if "[" in text)]
        return True

    @cached_property
    def _ptx_opcode(self):
        """The opcode of the PTX access that this instruction was compiled from, if the cubin keeps it."""
        ptx = self._sites.ptx
        starts = [start for start in ptx.starts if start <= self.address] if ptx else []
        found = starts and _PTX_ACCESS.search(ptx.text.split("\n")[ptx.starts[max(starts)] - 1])
        return found[0] if found else ""

    @cached_property
    def _ptx_modifiers(self):
        """The modifiers of the PTX load or store that this load or store was compiled from, or None if unknown."""
        name, *modifiers = self._ptx_opcode.split(".")
        return set(modifiers) if not self.is_atomic and name == ("ld" if self.opcode in LOADS else "st") else None

    def _has_in_ptx(self, *modifiers):
        return any(each in (self._ptx_modifiers or ()) for each in modifiers)

    @cached_property
    def may_poll(self):
        """Whether this may be meant to read a flag in shared memory."""
        if self.index is None or self.opcode not in ("LD", "LDS", "LDSM", "ATOM", "ATOMS"):
            return False
        may_be_volatile = self._ptx_modifiers is None or self._has_in_ptx("volatile")
        return self._has_in_ptx("relaxed", "acquire") or self.decides and (may_be_volatile or self.is_wait)

    @cached_property
    def may_set_flag(self):
        """Whether this store may be meant to set a flag in shared memory."""
        return self.is_strong or self._has_in_ptx("volatile", "relaxed", "release") or self._sites.polls_shared_memory

    @cached_property
    def has_only_cache_operator(self):
        """Whether this is weak in PTX though strong in SASS, and is no load that may poll."""
        if not self._has_in_ptx("cg", "cv", "wt"):
            return False
        return not (self.opcode in LOADS and self.decides and self._sites.may_use_flags)

    @cached_property
    def scope(self):
        return "block" if self.has("CTA", "SM") else "cluster" if ".cluster" in self._ptx_opcode else "device"

    def is_scalar(self, size):
        return self.is_atomic or self._ptx_opcode.endswith(str(8 * size)) and not re.search(r"\.v\d", self._ptx_opcode)

    @cached_property
    def unit(self):
        """How the instruction's accesses complete if it is asynchronous: "mbarrier", "copies" or "matrices"."""
        if self.opcode in ("STAS", "REDAS", "UTMALDG", "UGETNEXTWORKID") or self.is_bulk and self.modifiers[0] == "S":
            return "mbarrier"
        if self.is_bulk or self.opcode in ("LDGSTS", "ARRIVES"):
            return "copies"
        return "matrices" if self.opcode in WARPGROUP_PRODUCTS or self.opcode.startswith("UTC") else None

    @cached_property
    def raises_pending_count(self):
        """Whether this is the `ATOMS.ADD` with which Ampere's `cp.async.mbarrier.arrive` starts."""
        if (
            self.index is None
            or self.opcode != "ATOMS"
            or not self.discards_result
            or self._sites.info.arch.number >= 90
        ):
            return False
        later = (each.form.opcode for each in self._sites.instructions[self.index + 1 :])
        return next((opcode for opcode in later if opcode in ("ARRIVES", "ATOMS", "BAR")), None) == "ARRIVES"

    @cached_property
    def precedes_acquire(self):
        """Whether the next instruction is `CCTL.IVALL`, as it is after a wait for bulk copies that has no `.read`."""
        following = self._sites.get(self.address + self._sites.info.arch.instruction_bytes)
        return bool(following) and following.opcode == "CCTL" and following.has("IVALL")

    @cached_property
    def only_gathers_lanes(self):
        """Whether this `WARPSYNC` is the compiler's own, before a shuffle or a vote, and so is no `__syncwarp()`."""
        if self.index is None or self.index + 1 == len(self._sites.instructions):
            return False
        following = self._sites.at(self.index + 1)
        is_unmarked = not (self.instruction.members or following.instruction.members)
        return following.opcode in COLLECTIVES and (self.has("COLLECTIVE") or is_unmarked)

    @cached_property
    def _flow(self):
        """The (reader, register, is after a sum or a product) triples that this instruction's result reaches."""
        reached = set()
        waiting = [(self.index, False)]
        while waiting:
            index, is_computed = waiting.pop()
            for reader, register in self._sites.readers[index]:
                site = self._sites.at(reader)
                if (site, register, is_computed) not in reached:
                    reached.add((site, register, is_computed))
                    if site.is_arithmetic or site.opcode in COLLECTIVES:
                        computes = _SUMS_AND_PRODUCTS.match(".".join((site.opcode, *site.modifiers)))
                        waiting.append((reader, is_computed or bool(computes)))
        return reached

    @cached_property
    def is_arithmetic(self):
        return bool(self.meaning) and is_arithmetic(self.instruction, self.meaning)

    @cached_property
    def chosen(self):
        """If this is a branch that only chooses among values, the instructions between it and the join. Else None."""
        index, join = self.index, self.index + 1
        while index < join:
            site = self._sites.at(index)
            branches = [e for e in site.meaning.effects if isinstance(e, Branch)] if site.meaning else []
            if not (site.is_arithmetic or site.opcode == "BRA" and branches) or site is self and not branches:
                return None
            for target in (self._sites.facts.code.index_at.get(each.target, 0) for each in branches):
                if target <= index:
                    return None
                join = max(join, target)
            index += 1
        return range(self.index + 1, join)

    @cached_property
    def uses(self):
        """The instructions that use this one's result, each with whether the result decides if it is executed."""
        found, seen = set(), set()
        waiting = list(self._sites.readers[self.index])
        while waiting:
            index, register = read = waiting.pop()
            site = self._sites.at(index)
            if read in seen:
                continue
            seen.add(read)
            if site.is_arithmetic or site.opcode in COLLECTIVES:
                waiting += self._sites.readers[index]
            if site.chosen is not None:
                reads = (each for writer in site.chosen for each in self._sites.readers[writer])
                waiting += [each for each in reads if each[0] not in site.chosen]
            elif not site.is_arithmetic:
                found.add((site, site.is_decided_by(register)))
        return found

    def is_decided_by(self, register):
        """Whether an operand goes into a change of control, or is the guard of more than arithmetic."""
        guard = self.instruction.form.guard
        transfers = self.meaning and any(isinstance(e, Branch | Control) for e in self.meaning.effects)
        return bool(transfers or not self.is_arithmetic and guard and guard.register == register)

    @cached_property
    def decides(self):
        """Whether the result reaches a change of control, or the guard of more than arithmetic."""
        return any(site.is_decided_by(register) for site, register, _ in self._flow)

    @cached_property
    def swaps(self):
        """The compare-and-swaps that compare memory with this load's result."""
        swaps = ((site, register) for site, register, _ in self._flow if site.is_atomic and site.has("CAS", "CAST"))
        return {site for site, register in swaps if site.operands[-2].removesuffix(".reuse") == str(register)}

    @cached_property
    def _reached_in_one_round(self):
        """The instructions that this one's result reaches in its own lane, without going back in the code."""
        reached = {self}
        for site in sorted({site for site, _, _ in self._flow}, key=lambda site: site.index):
            producers = (each for found in self._sites.facts.producers.of[site.index].values() for each in found)
            earlier = {self._sites.at(each) for each in producers if 0 <= each < site.index} & reached
            if any(each is self or each.is_arithmetic for each in earlier):
                reached.add(site)
        return reached

    def is_for(self, swap):
        """Whether a swap is meant to verify the value that this load has most recently given."""
        return swap in self._reached_in_one_round

    def updates(self, load):
        """Whether this store's value is a sum or a product of what `load` gave, in a kernel that does not poll."""
        values = (register for site, register, is_computed in load._flow if site is self and is_computed)
        return any(str(register) == self.operands[-1] for register in values) and not self._sites.polls

    @cached_property
    def is_wait(self):
        """Whether this repeats, or is a first try: it decides something, and the next access repeats and is alike."""
        if self.index is None or self._repeats:
            return self._repeats
        later = map(self._sites.at, range(self.index + 1, len(self._sites.instructions)))
        following = next(
            (each for each in later if each.opcode != "LDC" and each.meaning and each.meaning.accesses), self
        )
        is_alike = (following.opcode, following.modifiers) == (self.opcode, self.modifiers)
        return is_alike and following._repeats and self.decides

    @cached_property
    def _repeats(self):
        """Whether this is the only access in a loop, and has the same operands in every round."""
        return any(self._is_only_access(loop) and not self._is_carried(self.index, loop) for loop in self.loops)

    @cached_property
    def loops(self):
        """For each backward branch across this instruction, the indices from its target to the branch."""
        facts = self._sites.facts
        found = []
        for end, meaning in facts.semantics.items() if self.index is not None else ():
            for branch in (e for e in meaning.effects if isinstance(e, Branch) and not e.is_call):
                found.append(range(facts.code.index_at.get(branch.target, end + 1), end + 1))
        return [loop for loop in found if self.index in loop]

    def _is_only_access(self, loop):
        meanings = (self._sites.facts.semantics.get(index) for index in loop if index != self.index)
        return all(each.access.space is Space.CONSTANT for meaning in meanings if meaning for each in meaning.accesses)

    def _is_carried(self, index, loop):
        """Whether an instruction's inputs depend on a value from the loop's previous round."""
        producers = {each for found in self._sites.facts.producers.of.get(index, {}).values() for each in found}
        return any(each >= index or self._is_carried(each, loop) for each in producers if each in loop)
