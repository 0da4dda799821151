"""Happens-before, with a vector clock for each thread.

Time counts the recorded steps. A vector clock is a dictionary from an *owner* to the time up to which that owner's
accesses are included. A thread is two owners, one for its loads and one for its stores, since some synchronization
orders only loads. The other owners are asynchronous: a warp's copies, the writes of its bulk stores, its matrix
products, or one copy that completes on an mbarrier.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass, field, replace

from oracle.recording import BLOCK_THREADS
from oracle.sites import COLLECTIVES, MATRIX, WARPGROUP_PRODUCTS


def loads(thread):
    return 2 * thread


def stores(thread):
    return 2 * thread + 1


def thread_of(owner):
    """Return the thread of an owner, or None if it is asynchronous."""
    return owner >> 1 if isinstance(owner, int) else None


def merged(first, second):
    """Return the join of two vector clocks. Clocks are never changed in place, so they can be shared."""
    if first is second or not first:
        return second
    later = {owner: time for owner, time in second.items() if time > first.get(owner, -1)}
    return first | later if later else first


@dataclass(frozen=True, eq=False)
class View:
    """What happens before some point: everything, what any fence covers, and what a device-wide fence covers.

    `signalled` has what flags have told of, whether or not that happens before the point.
    """

    known: dict = field(default_factory=dict)
    covered: dict = field(default_factory=dict)
    covered_widely: dict = field(default_factory=dict)
    signalled: dict = field(default_factory=dict)

    @functools.lru_cache(maxsize=256)  # noqa: B019 (The lanes of a warp mostly share their views.)
    def __or__(self, other):
        return View(
            merged(self.known, other.known),
            merged(self.covered, other.covered),
            merged(self.covered_widely, other.covered_widely),
            merged(self.signalled, other.signalled),
        )

    def without_stores(self, threads):
        """Return this view without the stores of a range of threads."""
        kept = {o: t for o, t in self.known.items() if not (isinstance(o, int) and o & 1 and o >> 1 in threads)}
        return replace(self, known=kept)


NOTHING = View()


@dataclass
class _Phase:
    """One phase of a barrier or an mbarrier: its parity, and what its arrivals have released."""

    parity: int
    released: View = NOTHING
    is_complete: bool = False


class Order:
    """Follows a launch's synchronization. `views[thread]` leaves out what only program order gives that thread."""

    def __init__(self, recording, lanes_run_in_step):
        self.now = 0
        self.views = defaultdict(lambda: NOTHING)
        self.acquired = defaultdict(dict)
        """For each block, the vector clock of what its threads have acquired."""
        self.proxy_fenced = defaultdict(dict)
        """For each cluster, the vector clock of what happens before its proxy fences."""
        self.exited = defaultdict(lambda: NOTHING)
        """For each block, what happens before the exits of its threads."""
        self.ticket_holders = set()
        """The threads that have read with a global atomic since their last block barrier."""
        self._recording = recording
        self._lanes_run_in_step = lanes_run_in_step
        self._waits = {}  # For each waiting thread: the address of its instruction, and what ends the wait.
        self._masks = {}  # The member mask of each thread that waits at a `WARPSYNC`.
        self._barriers = defaultdict(dict)
        self._gone = defaultdict(list)
        self._cluster_arrivals = defaultdict(int)
        self._cluster_phases = defaultdict(lambda: NOTHING)
        self._cluster_exits = defaultdict(list)
        self._commits = defaultdict(list)
        self._mbarriers = {}
        self._flags = {}
        self._signals = {}
        self._signal = NOTHING  # What the current instruction's strong writes signal.

    def cluster_of(self, thread):
        return thread // BLOCK_THREADS // self._recording.cluster_blocks

    def before(self, threads):
        """Return all that happens before the present of some threads, with their own accesses."""
        own = {owner(thread): self.now for thread in threads for owner in (loads, stores)}
        view = functools.reduce(View.__or__, {self.views[thread] for thread in threads}, NOTHING)
        return replace(view, known=view.known | own)

    def _learn(self, threads, view):
        for thread in threads:
            self.views[thread] |= view

    def step(self, step, site):
        """End the waits of a step's threads, advance the time, and carry out the step's own synchronization."""
        for thread in step.active:
            if thread in self._masks:
                mask = self._masks[thread]
                group = [each for each in range(step.warp, step.warp + 32) if self._masks.get(each) == mask]
                self._sync_warp(step.warp, group, mask)
            elif thread in self._waits and self._waits[thread][0] != step.address:
                self.views[thread] |= self._waits.pop(thread)[1]()
        if self._lanes_run_in_step:
            self._learn(step.active, self.before(step.active))
        if site.opcode in MATRIX:
            self._learn(step.executing, self.before(step.executing))
        if site.signals and step.executing:
            self._signal = View(signalled=self.before(step.active).known)
        self.now += 1
        if step.address in self._recording.copy_waits:
            pending = self._recording.copy_waits[step.address]
            done = self._older_groups(step.warp, "copies", pending, [step.warp])
            self._learn(step.active, done)
            if site.precedes_acquire and done.known:
                self._learn(step.active, View({(step.warp, "bulk writes"): done.known[step.warp, "copies"]}))
        if step.executing:
            self._execute(step, site)

    def _execute(self, step, site):
        opcode, threads, block = site.opcode, step.executing, step.warp // BLOCK_THREADS
        if opcode in ("MEMBAR", "USTGR", "UREDGR"):
            known = self.before(step.active).known
            self._learn(step.active, View({}, known, {} if site.has("CTA") else known))
        elif opcode == "CCTL" and site.has("IVALL"):
            self._acquire(block, threads)
        elif opcode == "FENCE" and not site.has("T"):
            cluster = self.cluster_of(step.warp)
            self.proxy_fenced[cluster] = merged(self.proxy_fenced[cluster], self.before(step.active).known)
        elif opcode in COLLECTIVES:
            self._learn(threads, self.before(threads).without_stores(range(step.warp, step.warp + 32)))
        elif opcode == "WARPSYNC":
            if not site.only_gathers_lanes:
                self._masks |= {thread: step.operand[thread % 32] for thread in threads}
        elif site.is_barrier:
            self._arrive_at_barrier(step, waits=not site.has("ARV"))
        elif opcode == "UCGABAR_ARV":
            self._arrive_in_cluster(threads)
        elif opcode == "UCGABAR_WAIT":
            for thread in threads:
                self._waits[thread] = step.address, functools.partial(self._cluster_phase, thread)
        elif opcode in ("LDGDEPBAR", "UTMACMDFLUSH"):
            self._commits[step.warp, "copies"].append(self.now)
        elif opcode in WARPGROUP_PRODUCTS and "gsb0" in site.operands:
            self._commits[step.warp, "matrices"].append(self.now)
        elif opcode == "WARPGROUP" and site.has("DEPBAR"):
            warps = range(step.warp & -128, (step.warp & -128) + 128, 32)
            wait = functools.partial(self._older_groups, step.warp, "matrices", int(site.operands[1], 0), warps)
            self._waits |= dict.fromkeys(threads, (step.address, functools.cache(wait)))
        elif opcode == "EXIT":
            self._exit(step)
        elif site.instruction.members and opcode != "BRA":  # The compiler has reduced a `__syncwarp()` to this.
            for mask in {step.operand[thread % 32] for thread in threads}:
                self._sync_warp(step.warp, [each for each in threads if step.operand[each % 32] == mask], mask)

    def _acquire(self, block, threads):
        self.acquired[block] = merged(self.acquired[block], self.before(threads).known)

    def _sync_warp(self, warp, threads, mask):
        self._learn(threads, self.before(threads + [each for each in self._gone[warp] if mask >> each % 32 & 1]))
        for thread in threads:
            self._masks.pop(thread, None)

    def _older_groups(self, warp, unit, pending, warps):
        """Return the view of some warps' asynchronous groups, up to those that `warp` lets stay in flight."""
        count = len(self._commits[warp, unit]) - pending
        done = {each: self._commits[each, unit][: max(count, 0)] for each in warps}
        return View({(each, unit): times[-1] for each, times in done.items() if times})

    def _complete_barriers(self, step):
        """Close the phases of the block's barriers that have completed, with the exits that came before that."""
        block = step.warp // BLOCK_THREADS
        for name, phase in list(self._barriers[block].items()):
            if phase.parity != step.parities >> name & 1:
                phase.released |= self.exited[block]
                phase.is_complete = True
                del self._barriers[block][name]

    def _arrive_at_barrier(self, step, waits):
        self._complete_barriers(step)
        block, name = step.warp // BLOCK_THREADS, step.barrier[1]
        if holders := self.ticket_holders.intersection(step.executing):
            self._acquire(block, holders)
            self.ticket_holders -= holders
        phase = self._barriers[block].setdefault(name, _Phase(step.parities >> name & 1))
        phase.released |= self.before(step.executing)

        def released():
            return phase.released if phase.is_complete else phase.released | self.exited[block]

        if waits:  # A thread passes this wait before it next comes to any instruction, even to this one.
            self._waits |= dict.fromkeys(step.executing, (None, released))

    def _arrive_in_cluster(self, threads):
        view = self.before(threads)
        released = view.without_stores(range(1 << 62)) | View(view.covered)
        for count in {self._cluster_arrivals[thread] for thread in threads}:
            self._cluster_phases[self.cluster_of(threads[0]), count] |= released
        for thread in threads:
            self._cluster_arrivals[thread] += 1

    def _cluster_phase(self, thread):
        """Return what was released in the phase of the cluster barrier at which a thread last arrived."""
        cluster, phase = self.cluster_of(thread), self._cluster_arrivals[thread] - 1
        exits = (view for arrivals, view in self._cluster_exits[cluster] if arrivals <= phase)
        return functools.reduce(View.__or__, exits, self._cluster_phases[cluster, phase])

    def _exit(self, step):
        self._complete_barriers(step)
        view = self.before(step.executing)
        self.exited[step.warp // BLOCK_THREADS] |= view
        self._gone[step.warp] += step.executing
        arrivals = min(self._cluster_arrivals[thread] for thread in step.executing)
        self._cluster_exits[self.cluster_of(step.warp)].append((arrivals, view))

    def arrive_at_mbarrier(self, address, parity, view):
        """Release a view into an mbarrier that was in a phase of the given parity."""
        self._mbarrier(address, parity)[1].released |= view

    def _mbarrier(self, address, parity):
        """Return what an mbarrier's completed phases have released, and its current phase."""
        completed, current = self._mbarriers.get(address) or (NOTHING, _Phase(parity))
        if current.parity != parity:
            completed, current = completed | current.released, _Phase(parity)
        self._mbarriers[address] = completed, current
        return completed, current

    def read(self, thread, start, size, loaded):
        """Give a thread what some bytes release, as flags or as the part of an mbarrier that has its parity."""
        for byte in range(start, start + size):
            if byte - 7 in self._mbarriers and loaded:
                self.views[thread] |= self._mbarrier(byte - 7, loaded[byte - start] >> 7)[0]
        for block, view in {each for byte in range(start, start + size) for each in self._flags.get(byte, ())}:
            self.views[thread] |= _received(view, block in (None, thread // BLOCK_THREADS))

    def signal(self, start, size):
        """Add all that happens before the current instruction to what some bytes signal."""
        for byte in range(start, start + size):
            self._signals[byte] = self._signals.get(byte, NOTHING) | self._signal

    def take_signals(self, thread, start, size):
        for byte in range(start, start + size):
            self.views[thread] |= self._signals.get(byte, NOTHING)

    def overwrite(self, start, size):
        """Forget what some bytes released and signalled."""
        for byte in range(start, start + size):
            self._signals.pop(byte, None)
            self._flags.pop(byte, None)
            self._mbarriers.pop(byte, None)

    def release(self, thread, start, size, is_shared):
        """Add what a thread's fences cover to what some bytes release."""
        if self.views[thread].covered:
            release = None if is_shared else thread // BLOCK_THREADS, self.views[thread]
            for byte in range(start, start + size):
                self._flags.setdefault(byte, set()).add(release)


@functools.lru_cache(maxsize=256)
def _received(view, is_near):
    """Return what a reader gets of a releasing thread's view. A reader that is not near needs a device-wide fence."""
    clock = view.covered if is_near else view.covered_widely
    return View(clock, clock, view.covered_widely)
