"""The verdict on a session, from the entries of its log."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from warplens.checks.suppression import unused_notes
from warplens.dropin.clock import profile as clock_profile
from warplens.dropin.gpu_choice import timed_model
from warplens.dropin.pytorch import WITHOUT_CUDA
from warplens.dropin.session import UNFINISHED, Settings, unfinished_processes
from warplens.views.terminal import counted

FINDINGS = 1
NOT_RUN = 2


class Message(NamedTuple):
    text: str
    is_warning: bool = False


class Conclusion(NamedTuple):
    """The messages that end a session, and its exit status."""

    messages: list[Message]
    status: int


def conclude(entries: Sequence[dict[str, Any]], status: int, check: bool) -> Conclusion:
    """Judge a program that ended with `status`. There are "no findings" only if all of its kernels ran."""
    found = {tuple(entry["finding"]) for entry in entries if "finding" in entry}
    missed = [entry["not_run"] for entry in entries if "not_run" in entry]
    watched = sum("watched" in entry for entry in entries)
    notes = dict.fromkeys(entry["blind_spot"] for entry in entries if "blind_spot" in entry)
    is_cut_short = status > 128
    if check and not watched and WITHOUT_CUDA in notes:
        missed.append(WITHOUT_CUDA)
        del notes[WITHOUT_CUDA]
    if unfinished_processes(entries) and not is_cut_short:
        missed.append(UNFINISHED)
    messages = [Message(counted(len(found), "finding"))] if found else []
    if missed:
        messages.append(Message(f"not all of the program's GPU code ran: {missed[0]}", is_warning=True))
    elif check and not found and is_cut_short:
        messages.append(Message("the program was ended by a signal, so the check is not complete", is_warning=True))
    elif check and not found:
        clean = f"no findings in {counted(watched, 'launch')}"
        messages.append(Message(clean) if watched else Message("no kernel was launched, so none was checked", True))
    messages += map(Message, notes)
    if status == 128 + signal.SIGINT:
        return Conclusion(messages, status)
    if missed and not (found and watched):
        return Conclusion(messages, NOT_RUN)
    return Conclusion(messages, FINDINGS if found else status)


def unused_rules(entries: Iterable[dict[str, Any]], settings: Settings) -> list[dict[str, Any]]:
    """Return the entry of a note that names the `--suppress` rules which no process has used, if there are any."""
    used = {entry["used_rule"] for entry in entries if "used_rule" in entry}
    return [{"blind_spot": text} for text in unused_notes(settings.suppress, used)] if settings.check else []


def profile(entries: Sequence[dict[str, Any]], settings: Settings) -> Iterator[str]:
    """Yield the table of predicted times, the longest first."""
    return clock_profile.lines(entries, timed_model(settings))
