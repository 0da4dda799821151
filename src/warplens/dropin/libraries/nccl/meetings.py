"""One rank's part in a *meeting*, which is the rendezvous of the ranks in one call.

Every party posts an offer, takes what it needs from the others' offers, and then posts that it has finished.
"""

from collections.abc import Callable, Sequence

from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.libraries.nccl.board import Departure, Offer
from warplens.dropin.libraries.nccl.problems import Mismatch, PeerGone
from warplens.dropin.libraries.nccl.ranks import Rank


class Attendance:
    """Makes an offer at the meeting `key`, whose `parties` are ranks. A role is a position among those.

    `take` is called once with all offers. The rank then stays until the others have taken theirs, since they read its
    memory. Without `take`, the offers hold all the data, and nobody stays.
    """

    def __init__(
        self,
        rank: Rank,
        key: str,
        parties: Sequence[int],
        role: int,
        offer: Offer,
        stack: HostStack,
        take: Callable[[list[Offer]], None] | None = None,
    ) -> None:
        self.call = offer.call
        self.function = offer.call.partition("(")[0]
        self.stack = stack
        self.meeting = rank.board.offer(key, role, offer)
        self._rank = rank
        self._key = key
        self._parties = parties
        self._role = role
        self._offer = offer
        self._take = take
        self._has_taken = False

    @property
    def offers(self) -> list[Offer]:
        return [self.meeting.offers[role] for role in range(len(self._parties))]

    def advance(self) -> list[int]:
        """Go as far as the board's entries allow, and return the ranks that are still awaited."""
        if not self._has_taken:
            offers = dict(self.meeting.offers)
            self._compare(offers)
            absent = [rank for role, rank in enumerate(self._parties) if role not in offers]
            if absent or not self._take:
                return absent
            self._take(self.offers)
            self._rank.board.finish(self._key, self._role, len(self._parties))
            self._has_taken = True
        others = (role for role in range(len(self._parties)) if role != self._role)
        return [self._parties[role] for role in others if role not in self.meeting.finished]

    def _compare(self, offers: dict[int, Offer]) -> None:
        for role, offer in sorted(offers.items()):
            if offer.terms != self._offer.terms:
                other = self._parties[role] if role < len(self._parties) else role
                raise self.mismatch(f"rank {self._rank.number} calls {self.call}, but rank {other} calls {offer.call}")
        if self.meeting.repeated_role is not None:
            raise self.mismatch(f"two calls of {self.function} with one id claim rank {self.meeting.repeated_role}")

    def mismatch(self, message: str) -> Mismatch:
        return Mismatch(message, self.function, self.stack)

    def in_vain(self, peer: int, departure: Departure | None) -> PeerGone:
        """Return the problem with a peer that has departed, or whose process has ended without departing."""
        reason, _, is_recovery = departure or Departure(f"has ended (process {self._rank.processes[peer].process})")
        message = f"rank {self._rank.number} waits in {self.call} for rank {peer}, which {reason}"
        return PeerGone(message, self.function, self.stack, is_recovery)
