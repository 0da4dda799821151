"""Turn a recording into the coverage of each source file."""

import linecache
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from warplens import readers
from warplens.coverage import python_source
from warplens.coverage.files import FileCoverage, Sides
from warplens.coverage.folder import KernelKey, PtxFrames, Recording, digest_of, has_lines
from warplens.coverage.selection import FileSelection
from warplens.coverage.sites import Decision, KernelSites, Site, sites_of
from warplens.errors import Error
from warplens.program.arch import Arch
from warplens.program.module import KernelInfo
from warplens.program.source import Frames
from warplens.readers.binary import elf


def _holding(site: Site, counts: Mapping[int, int]) -> int:
    """Return the number of threads in which a site's condition held.

    After a fault, a condition may have been counted in a basic block that was not.
    """
    reached, condition, is_inverted = site.counters
    if condition is None:
        return counts[reached]
    counted = min(counts[condition], counts[reached])
    return counts[reached] - counted if is_inverted else counted


def _runs(sites: list[Site], counts: Mapping[int, int]) -> int:
    """Return the count of one copy of a line: the most threads that any of its instructions has run in.

    A compiler may compute a line's addresses and constants before it decides whether to run the line. So if the line
    has anchored instructions, only those count.
    """
    chosen = [site for site in sites if site.is_anchored] or sites
    return max(
        _holding(site, counts) if site.decision is Decision.GUARD else counts[site.counters.reached] for site in chosen
    )


def _sides(site: Site, counts: Mapping[int, int]) -> Sides:
    holding = _holding(site, counts)
    failing = counts[site.counters.reached] - holding
    return Sides(holding, failing) if site.decision is Decision.GUARD else Sides(failing, holding)


class Report:
    """The coverage of the selected `files`, by their paths. `arch` is the GPU's.

    `without_lines` names the kernels that have no line information, and `problems` says what could not be read.
    """

    def __init__(self, recording: Recording, selection: FileSelection, arch: Arch) -> None:
        self.files = defaultdict[str, FileCoverage](FileCoverage)
        self.without_lines: dict[str, None] = {}
        self.problems: dict[str, None] = {}
        self._path_of = selection.path_of
        seen: set[KernelKey] = set()
        for path in recording.code:
            for key, kernel in self._kernels_in(path, arch):
                if key not in seen:
                    seen.add(key)
                    counts = recording.counts[key].tolist() if key in recording.counts else ()
                    self._add_kernel(kernel, recording.ptx_frames.get(key[0], []), defaultdict(int, enumerate(counts)))
        for file, starts in recording.python_functions.items():
            if self._path_of(file):
                self._add_python(file, starts, recording.compiled_lines[file])
        for file, coverage in self.files.items():
            # Threads that leave early never reach the exit that belongs to a function's closing brace.
            for line in [line for line, count in coverage.lines.items() if not count]:
                if linecache.getline(file, line).strip() == "}":
                    del coverage.lines[line]
        for file in [file for file, coverage in self.files.items() if not coverage.lines]:
            del self.files[file]

    def _kernels_in(self, path: Path, arch: Arch) -> Iterator[tuple[KernelKey, KernelInfo]]:
        """Yield the kernels of a file that have a table of lines, and note the others."""
        try:
            with path.open("rb") as file:
                is_cubin = elf.is_cubin(file.read(20))
            kernels = readers.read_path(path, None if is_cubin else arch, readers.Build()).kernels
        except (Error, OSError) as error:
            self.problems[f"a module is left out: {error}"] = None
            return
        digests: dict[bytes | None, str | None] = {}
        for kernel in kernels:
            if kernel.image not in digests:
                digests[kernel.image] = digest_of(kernel.image or b"") if has_lines(kernel) else None
            if digest := digests[kernel.image]:
                yield (digest, kernel.name), kernel
            else:
                self.without_lines[kernel.title] = None

    def _add_kernel(self, kernel: KernelInfo, ptx_frames: PtxFrames, counts: Mapping[int, int]) -> None:
        try:
            described = sites_of(kernel, ptx_frames)
        except Error as error:
            self.problems[f"{kernel.title} is left out: {error}"] = None
            return
        if not described.sites:
            self.without_lines[kernel.title] = None
        for entry in described.entries:
            if path := self._path_of(entry.place.file):
                self.files[path].add_function(entry.name, entry.place.line, counts[entry.counter], entry.is_kernel)
        self._add_lines(described, counts)
        self._add_decisions(described.sites, counts)

    def _add_lines(self, described: KernelSites, counts: Mapping[int, int]) -> None:
        """Count each site at all its frames. A line has a copy for each chain of calls that it is inlined through."""
        copies = defaultdict[Frames, list[Site]](list)
        for site in described.sites:
            for depth, frame in enumerate(site.frames):
                if self._path_of(frame.file):
                    copies[site.frames[depth:]].append(site)
        calls = defaultdict[tuple[str, str, Frames], dict[int, int]](dict)
        for frames, sites in copies.items():
            file, line = frames[0]
            path = self._path_of(file) or ""
            runs = _runs(sites, counts)
            self.files[path].lines[line] += runs
            if frames[1:] and (name := described.inlined.get(frames[0])):
                calls[path, name, frames[1:]][line] = runs
        for (path, name, _), lines in calls.items():
            threads = next((lines[line] for line in sorted(lines) if lines[line]), 0)
            self.files[path].add_function(name, min(lines), threads, is_kernel=False)

    def _add_decisions(self, sites: list[Site], counts: Mapping[int, int]) -> None:
        """Count each decision at its innermost selected frame, unless it is made wholly inside a file that is not."""
        copies = defaultdict[Frames, dict[int | None, Sides]](dict)
        for site in sites:
            depth = next((depth for depth, frame in enumerate(site.frames) if self._path_of(frame.file)), None)
            if site.decision and depth is not None and (not depth or self._path_of(site.compared_in)):
                copies[site.frames[depth:]].setdefault(site.counters.condition, _sides(site, counts))
        for frames, decisions in copies.items():
            self.files[self._path_of(frames[0].file) or ""].add_decisions(frames[0].line, list(decisions.values()))

    def _add_python(self, path: str, starts: set[int], compiled: set[int]) -> None:
        try:
            python_source.add_functions(self.files[path], path, starts, compiled)
        except (OSError, SyntaxError, ValueError):
            self.problems[f"{path} can't be read, so its lines that were never compiled are left out"] = None
