"""Find a launch's racing pairs, by comparing each access with the whole history of its bytes."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from oracle.order import Order, View, loads, stores, thread_of
from oracle.phases import Phases
from oracle.recording import BLOCK_THREADS, Step, owner_of, record
from oracle.registers import MatrixRegisters
from oracle.sites import COLLECTIVES, LOADS, MATRIX, Site, Sites
from warplens.launch.request import Request
from warplens.runtime.state import Use


class Pair(NamedTuple):
    """Two instructions at fault, by address, the lower first.

    `rule` is "race", "proxy-fence" or "lifetime". An access outside a block's lifetime is paired with itself.
    """

    rule: str
    first: int
    second: int


@dataclass(slots=True, eq=False)
class Access:
    """One access, with the traits that docs/memory-model.md gives it. `thread` made it or issued it."""

    site: Site
    thread: int
    owner: object
    time: int
    start: int
    size: int
    reads: bool
    writes: bool
    stored: bytes | None
    is_strong: bool = False
    is_flag: bool = False
    is_on_mbarrier: bool = False
    is_used: bool = True
    is_by_unit: bool = False
    is_update: bool = False
    follows_fence: bool = False
    is_guarded: bool = False
    lacks_acquire: bool = False

    @property
    def block(self):
        return self.thread // BLOCK_THREADS

    @property
    def is_shared(self):
        return owner_of(self.start) is not None

    @property
    def traits(self):
        """All that decides which accesses this one conflicts with, and which it is morally strong with."""
        marks = self.writes, self.is_strong, self.is_flag, self.is_update, self.follows_fence, self.is_guarded
        return self.site, self.block, self.size, self.is_on_mbarrier, marks

    def has(self, byte):
        return self.start <= byte < self.start + self.size

    def is_in(self, clock):
        return clock.get(self.owner, -1) >= self.time


def _pair(rule, one, other):
    return Pair(rule, *sorted((one.address, other.address)))


def unverified_loads(events, sites):
    """Return the positions of the loads whose compare-and-swap is on other bytes."""
    has_fences = any(site.opcode == "MEMBAR" for site in sites.values())
    latest = defaultdict(dict)  # For each thread, each swap's latest loads by site. Narrow loads are kept apart.
    found = set()
    for position, event in enumerate(events):
        if isinstance(event, Step):
            step, site = event, sites[event.address]
            orders = site.instruction.members or site.opcode in MATRIX | {"BAR", "WARPSYNC", "UCGABAR_ARV"}
            for thread in step.active if orders else ():
                latest[thread].clear()
        elif event.use is Use.LOAD:
            for swap in site.swaps if site.opcode in LOADS and site.index is not None else ():
                waiting = latest[event.thread].setdefault((swap, event.size < 4), {})
                waiting[site] = position
                if site.is_strong or not site.is_for(swap):
                    waiting.clear()
        else:
            waiting = [latest[event.thread].pop((site, narrow), {}) for narrow in (False, True)]
            for [loaded] in (each.values() for each in waiting if len(each) == 1):
                load = events[loaded]
                if load.start + load.size <= event.start or event.start + event.size <= load.start:
                    found.add(loaded)
            if event.on_mbarrier or has_fences and (site.is_strong or owner_of(event.start) is not None):
                latest[event.thread].clear()
    return found


class Oracle:
    """Runs a launch, and leaves its `Pair`s in `pairs` and the number of warp instructions in `instructions`."""

    def __init__(self, kernel, request):
        launch = kernel.internal.launch(request)
        recording = record(launch)
        self.pairs = set()
        self.instructions = recording.instructions
        self._sites = Sites(kernel, launch)
        self._is_from_volta = self._sites.info.arch.independent_threads
        self._order = Order(recording, lanes_run_in_step=self._sites.info.image is None or not self._is_from_volta)
        self._phases = Phases()
        self._registers = MatrixRegisters(self._order)
        self._history = defaultdict(list)  # For each word of memory, every access to any of its bytes.
        self._alike = defaultdict(dict)  # The positions in each word's history, grouped by `Access.traits`.
        self._previous = {}  # Each thread's latest access.
        self._after_fence = set()
        self._guarded = set()
        self._lacking_acquire = set()
        self._before_exits = []
        self._executed = defaultdict(set)
        self._users = functools.cache(self._find_users)
        for event in recording.events:
            if isinstance(event, Step):
                self._executed[event.address].update(event.executing)
        self._unverified = unverified_loads(recording.events, self._sites)
        for position, event in enumerate(recording.events):
            self._position = position
            if isinstance(event, Step):
                self._on_step(event)
            else:
                self._on_touch(event)
        for access in self._before_exits:
            if not access.is_in(self._order.exited[owner_of(access.start)].known):
                self._report("lifetime", access.site, access.site)

    def _report(self, rule, one, other):
        self.pairs.add(_pair(rule, one, other))

    def _on_step(self, step):
        site = self._sites[step.address]
        self._step, self._site, self._of_warp = step, site, None
        self._order.step(step, site)
        for earlier in self._registers.conflicts(step, site):
            self._report("race", earlier, site)
        if site.is_barrier and step.executing and step.barrier[0] != 32:
            self._check_barrier_phase(step)
        if site.opcode == "MEMBAR" and step.executing:
            self._after_fence.update(step.active)
        elif site.opcode in ("BAR", "UCGABAR_ARV", "FENCE"):
            self._after_fence.difference_update(step.executing)
        if site.opcode == "BAR" or site.opcode == "CCTL" and site.has("IVALL"):
            self._lacking_acquire.difference_update(step.executing)

    def _warp_view(self):
        """Return all that happens before any active lane of the current step."""
        self._of_warp = self._of_warp or self._order.before(self._step.active)
        return self._of_warp

    def _on_touch(self, touch):
        order, site = self._order, self._site
        access = self._classify(touch)
        is_for_warp = access.is_by_unit or touch.on_mbarrier and access.writes and site.opcode != "STAS"
        view = self._warp_view() if is_for_warp else order.views[access.thread]
        self._check(access, view.known)
        self._check_lifetime(access, view.known)
        self._check_phase(access, touch)

        if touch.on_mbarrier and access.writes and access.is_strong:
            released = self._warp_view() | View({access.owner: access.time})
            order.arrive_at_mbarrier(touch.start, touch.loaded[7] >> 7, released)
            return
        if access.reads and not site.unit and (access.is_strong or access.is_shared):
            order.read(access.thread, access.start, access.size, touch.loaded)
            if not site.is_payload:
                order.take_signals(access.thread, access.start, access.size)
        if access.writes and (touch.use is Use.STORE or not access.is_strong):
            order.overwrite(access.start, access.size)
        if access.writes and access.is_strong and not site.unit:
            order.release(access.thread, access.start, access.size, access.is_shared)
        if site.signals and not access.is_shared:
            order.signal(access.start, access.size)

    def _classify(self, touch):
        """Return the `Access` for a recorded touch of memory, and update what its thread has last done."""
        order, site, step = self._order, self._site, self._step
        thread = step.executing[0] if touch.thread is None else touch.thread
        writes = touch.use is not Use.LOAD
        reads = not writes or site.is_atomic and not site.discards_result and not touch.on_mbarrier
        if site.unit == "mbarrier":
            owner = order.now, thread if site.opcode in ("STAS", "REDAS") else step.warp
        elif site.unit:
            owner = step.warp, "bulk writes" if writes and touch.thread is None and site.is_bulk else site.unit
        else:  # An mbarrier operation needs no fence, so it goes with the loads.
            owner = stores(thread) if writes and not touch.on_mbarrier else loads(thread)
        access = Access(site, thread, owner, order.now, touch.start, touch.size, reads, writes, touch.stored)
        access.is_by_unit = touch.thread is None
        access.is_on_mbarrier = touch.on_mbarrier or site.raises_pending_count
        if touch.on_mbarrier:
            access.is_strong = access.is_flag = not site.has("EXCH")
        elif site.unit or access.is_by_unit:
            access.is_strong = touch.use is Use.ATOMIC
        else:
            self._classify_own(access)
        if not site.unit:
            self._after_fence.discard(thread)
            self._previous[thread] = access
        return access

    def _classify_own(self, access):
        """Fill in the traits of a thread's own load, store or atomic."""
        site, thread = access.site, access.thread
        access.follows_fence = thread in self._after_fence
        access.is_strong = site.is_strong
        if site.is_atomic:
            access.is_flag = bool(self._order.views[thread].covered) or site.raises_pending_count
            if access.reads and not access.is_shared:
                self._order.ticket_holders.add(thread)
            (self._guarded.add if site.is_wait else self._guarded.discard)(thread)
            is_lock = site.is_wait and site.has("CAS") and not access.is_shared and site.scope != "block"
            (self._lacking_acquire.add if is_lock else self._lacking_acquire.discard)(thread)
        elif access.writes:
            access.is_flag = access.follows_fence and (
                site.may_set_flag if access.is_shared else not self._is_from_volta
            )
            access.is_strong |= access.is_flag
            load = self._previous.get(thread)
            if site.is_volatile and load and load.site.is_volatile and not load.writes and load.start == access.start:
                access.is_update = site.updates(load.site)
        elif site.opcode in LOADS and site.index is not None:
            access.is_strong |= bool(site.swaps) and self._position not in self._unverified
            access.is_used = thread in self._users(site)
        access.is_guarded = thread in self._guarded
        access.lacks_acquire = thread in self._lacking_acquire and self._is_from_volta

    def _find_users(self, load):
        """Return the threads that use a load's value themselves, or exchange it within a warp that uses it.

        The model excuses more loads than this does, in ways that random programs do not have.
        """
        users, exchangers = set(), set()
        for user, is_decided in load.uses:
            threads = self._executed[(load if is_decided else user).address]
            (exchangers if user.opcode in COLLECTIVES and not is_decided else users).update(threads)
        warps = {user // 32 for user in users}
        return users | {thread for thread in exchangers if thread // 32 in warps}

    def _check(self, access, clock):
        """Compare an access, which the vector clock `clock` happens before, with every earlier one to its bytes."""
        traits = access.traits
        for word in range(access.start // 4, (access.start + access.size + 3) // 4):
            history, alike = self._history[word], self._alike[word]
            for positions in alike.values():
                sample = history[positions[0]]
                if (sample.writes or access.writes) and not self._are_morally_strong(sample, access):
                    for position in positions:
                        self._compare(word, position, access, clock)
                elif self._may_be_message(sample, access):
                    for position in positions:
                        if history[position].is_in(self._order.views[access.thread].signalled):
                            self._compare(word, position, access, clock)
            if access.is_by_unit and access.site.unit and access.reads:
                self._check_proxy(access, clock, word)
            alike.setdefault(traits, []).append(len(history))
            history.append(access)

    def _compare(self, word, position, access, clock):
        """Report a race with a conflicting access in a word's history, unless the two are ordered or excused."""
        earlier = self._history[word][position]
        if not (earlier.is_used and access.is_used) or access.is_by_unit and earlier.time == access.time:
            return
        if not self._is_ordered(earlier, access, clock) and _pair("race", earlier.site, access.site) not in self.pairs:
            common = (byte for byte in range(4 * word, 4 * word + 4) if earlier.has(byte) and access.has(byte))
            if not all(self._is_excused(byte, self._history[word][position:], access, clock) for byte in common):
                self._report("race", earlier.site, access.site)

    def _happens_before(self, earlier, access, clock):
        return earlier.is_in(clock) or thread_of(earlier.owner) == access.thread

    def _is_ordered(self, earlier, access, clock):
        if not self._happens_before(earlier, access, clock) or self._can_never_be_ordered(earlier, access):
            return False
        uses_cache = access.site.opcode in LOADS and not (access.is_strong or access.is_shared)
        if uses_cache and self._is_from_volta and earlier.block != access.block:
            return earlier.is_in(self._order.acquired[access.block])
        return True

    def _can_never_be_ordered(self, earlier, access):
        if access.site.opcode == "LDG" and access.site.has("CONSTANT"):
            return True
        is_unfenced = earlier.lacks_acquire and access.is_guarded or access.lacks_acquire and earlier.is_guarded
        return is_unfenced and earlier.block != access.block and self._are_guarded_data(earlier, access)

    def _are_guarded_data(self, one, other):
        """Whether rule 4 applies to two accesses."""
        are_data = all(each.site.is_volatile and (each.writes or not each.site.decides) for each in (one, other))
        return are_data and (one.is_guarded or other.is_guarded)

    def _are_morally_strong(self, earlier, access):
        orders = (earlier, access), (access, earlier)
        if not (earlier.is_strong and access.is_strong):
            return any(flag.is_flag and flag.writes and self._may_poll(load, flag) for flag, load in orders)
        return not self._are_guarded_data(earlier, access) and not any(self._is_weakened(*each) for each in orders)

    def _may_be_message(self, earlier, access):
        """Whether rule 5 applies to two morally strong accesses, provided that a flag has signalled the earlier."""
        is_store = earlier.site.signals and not earlier.site.is_atomic
        return is_store and access.site.is_payload and not access.is_shared and earlier.block != access.block

    def _may_poll(self, access, flag):
        is_load = access.is_shared and not access.writes and access.site.opcode in LOADS
        return is_load and (access.site.may_poll or flag.is_on_mbarrier)

    def _is_weakened(self, one, other):
        """Whether rule 1, 2, 3 or 6 applies to two strong accesses, because of what the first one is."""
        site = one.site
        if not one.is_shared and site.scope == "block" and one.block != other.block:
            return True
        clusters = {self._order.cluster_of(each.thread) for each in (one, other)}
        if not one.is_shared and site.scope == "cluster" and len(clusters) > 1:
            return True
        reads_a_part = one.is_shared and site.is_atomic and not other.writes
        if one.size > other.size >= 4 and site.is_scalar(one.size) and not reads_a_part:
            return True
        if one.is_update and other.writes:
            return True
        if site.has_only_cache_operator and (other.site.has_only_cache_operator or not one.writes):
            return True
        is_blind = other.site.is_atomic and other.site.discards_result
        return site.is_volatile and one.writes and not one.follows_fence and is_blind

    def _is_excused(self, byte, history, access, clock):
        """Whether an equal value or an observation keeps `history[0]` from racing with an access at one byte."""
        earlier = history[0]
        later = [each for each in history if each.has(byte)]
        if earlier.is_update and access.writes or access.is_update:
            return False
        if earlier.stored and access.stored:
            latest = [each for each in later if each.site is earlier.site and each.thread == earlier.thread][-1]
            if latest.stored and latest.stored[byte - latest.start] == access.stored[byte - access.start]:
                return True
        if not (earlier.is_strong and earlier.writes) or self._can_never_be_ordered(earlier, access):
            return False
        reads = (each for each in later[1:] if each.reads and self._happens_before(each, access, clock))
        return any(self._are_morally_strong(earlier, read) for read in reads)

    def _check_proxy(self, access, clock, word):
        cluster = self._order.cluster_of(access.thread)
        for byte in filter(access.has, range(4 * word, 4 * word + 4)):
            write = next((each for each in reversed(self._history[word]) if each.writes and each.has(byte)), None)
            is_own = write and not write.site.unit and self._order.cluster_of(write.thread) == cluster
            if is_own and write.is_in(clock) and not write.is_in(self._order.proxy_fenced[cluster]):
                self._report("proxy-fence", write.site, access.site)

    def _check_barrier_phase(self, step):
        thread, name = step.executing[0], step.barrier[1]
        place = thread // BLOCK_THREADS, name
        arrival = Access(self._site, thread, loads(thread), self._order.now, place, 0, False, False, None)
        for one, other in self._phases.arrive(
            arrival, step.parities >> name & 1, self._order.before(step.executing).known
        ):
            self._report("race", one.site, other.site)

    def _check_phase(self, access, touch):
        if access.writes and not access.is_strong:
            self._phases.forget(access.start)
        elif touch.on_mbarrier:
            use = access, touch.loaded[7] >> 7, self._warp_view().known
            has_passed = self._step.operand[access.thread % 32] >> 31 != touch.loaded[7] >> 7
            for one, other in self._phases.arrive(*use) if access.writes else self._phases.test(*use, has_passed):
                self._report("race", one.site, other.site)

    def _check_lifetime(self, access, clock):
        """Check that a peer has started. Whether it may have exited is known only at the end."""
        block = owner_of(access.start)
        if block is None:
            return
        if block != access.block or access.is_by_unit and access.reads and access.site.unit != "matrices":
            self._before_exits.append(access)
        threads = (thread for thread in map(thread_of, clock) if thread is not None)
        if block != access.block and not any(thread // BLOCK_THREADS == block for thread in threads):
            self._report("lifetime", access.site, access.site)


def racing_pairs(kernel, grid, block, args=(), shared_mem=0, cooperative=False, **options):
    """Run a kernel, with the arguments of `Kernel.check`, and return the set of its `Pair`s."""
    return Oracle(kernel, Request(grid, block, args, shared_mem, cooperative, 1, **options)).pairs
