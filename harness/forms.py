"""The instruction forms that each recorded case executes, and small sets of cases that cover them all.

A form is an opcode with its modifiers and the kinds of its operands. Finding a case's forms takes a run, so they are
committed, in a table that `python -m tools generate forms` writes. Each row has a digest of the case's code and data.
A case whose row is missing or out of date is part of every cover, so a stale table costs only time.
"""

import functools
import hashlib
import heapq
import json
import re
from typing import NamedTuple

from harness import RECORDED, verify

TABLE = RECORDED / "forms.json"


class Run(NamedTuple):
    """A case of one of the sets under tests/recorded, on one architecture."""

    set: str
    name: str
    arch: str

    @property
    def key(self):
        return " ".join(self)


class Profile(NamedTuple):
    """`size` is the kernel's number of instructions, which stands for the cost of testing it."""

    digest: str
    size: int
    forms: frozenset[str]


@functools.cache
def _file_digest(path):
    return hashlib.sha256(path.read_bytes()).digest()


def digest(run):
    """Hash everything that decides which instructions a run executes."""
    folder = RECORDED / run.set
    row = verify.cases(folder)[run.name][0]
    files = verify.cubin(folder, row["source"], run.arch), folder / "data" / f"{run.name}.npz"
    return hashlib.sha256(b"".join(map(_file_digest, files)) + json.dumps(row).encode()).hexdigest()[:8]


@functools.cache
def read_table():
    """Return each run's profile, by the run's key."""
    table = json.loads(TABLE.read_text())
    return {
        key: Profile(digest, size, frozenset(table["forms"][number] for number in numbers))
        for key, (digest, size, numbers) in table["runs"].items()
    }


def write_table(profiles):
    forms = sorted({form for profile in profiles.values() for form in profile.forms})
    numbers = {form: number for number, form in enumerate(forms)}
    rows = {key: [*profile[:2], sorted(map(numbers.get, profile.forms))] for key, profile in sorted(profiles.items())}
    runs = ",\n".join(f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'))}" for key, row in rows.items())
    TABLE.write_text(f'{{"forms": {json.dumps(forms, indent=0)},\n"runs": {{\n{runs}\n}}}}\n')


def current_profile(run):
    """Return a run's profile, or None if the table has none for the case as it is now."""
    profile = read_table().get(run.key)
    return profile if profile and profile.digest == digest(run) else None


def greedy_cover(features, costs):
    """Choose keys of `features` whose sets have every feature between them, best value for the cost first."""
    covered, chosen = set(), set()
    queue = sorted((-len(features[key]) / costs[key], key) for key in features)
    while queue:
        rank, key = heapq.heappop(queue)
        fresh = features[key] - covered
        if fresh and -len(fresh) / costs[key] > rank:
            heapq.heappush(queue, (-len(fresh) / costs[key], key))
        elif fresh:
            covered |= fresh
            chosen.add(key)
    return chosen


def cover(runs, by_opcode=False):
    """Return a subset of some runs that executes every form that they do, and keeps each topic on each architecture.

    With `by_opcode`, it only executes every opcode.
    """
    profiles = {run: profile for run in runs if (profile := current_profile(run))}
    features = {
        run: {re.search(r"\w+", form)[0] if by_opcode else form for form in profile.forms}
        | {(verify.cases(RECORDED / run.set)[run.name][0]["topic"], run.arch)}
        for run, profile in profiles.items()
    }
    return greedy_cover(features, {run: profile.size for run, profile in profiles.items()}) | {*runs} - {*profiles}
