"""Compare predicted cycles with the H100's on four sets of launches, and draw docs/timing.svg."""

import functools
import json
import math
import runpy
import statistics
import sys
import time
from pathlib import Path

import warplens

ROOT = Path(__file__).parents[1]
GOLDEN, UNSEEN = ROOT / "tests/recorded/golden", ROOT / "tests/recorded/timing/unseen"
FAMILIES = UNSEEN.with_name("families")
sys.path.insert(0, str(ROOT / "tests/harness"))
from spec import load_cases  # noqa: E402

load = functools.cache(warplens.load)
MARKS = {"small cases": ("#888", "○"), "workloads": ("#0b62b3", "■"), "unseen kernels": ("#c2410c", "▲")}
MARKS["new families"] = ("#15803d", "◆")


def compare(folder, cases, measured):
    for case in cases:
        kernel = load((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin"))[case.kernel]
        start = time.perf_counter()
        timing = kernel.time(case.grid, case.block, case.args, shared_mem=case.shared)
        issued, took = sum(row.issued for row in timing.instructions), time.perf_counter() - start
        assert timing.simulated_blocks == timing.blocks
        yield case.name, timing.cycles, measured[case.name], issued, took


def plot(results):
    def place(cycles):
        return round(200 * math.log10(cycles / 3000))

    parts = ['<rect width="560" height="520" fill="#fff"/><path d="M70 470L530 10" stroke="#aaa"/>']
    for tick in (5_000, 20_000, 100_000, 500_000):
        x, y = 70 + place(tick), 470 - place(tick)
        parts.append(f'<path d="M{x} 10V470M70 {y}H530" stroke="#e4e4e4"/><text x="{x}" y="486">{tick:,}</text>')
        parts.append(f'<text x="46" y="{y + 4}">{tick:,}</text>')
    for row, (name, (colour, mark)) in enumerate(MARKS.items()):
        parts.append(f'<g fill="{colour}"><text x="440" y="{400 + 18 * row}">{mark} {name}</text>')
        parts += [f'<text x="{70 + place(r[2])}" y="{474 - place(r[1])}">{mark}</text>' for r in results[name]]
        parts.append("</g>")
    parts.append('<text x="300" y="510">cycles on an H100</text>')
    parts.append('<text transform="translate(14 240) rotate(-90)">predicted cycles</text>')
    style = 'viewBox="0 0 560 520" width="560" font-family="sans-serif" font-size="11" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {style}>{"".join(parts)}</svg>\n'


def main():
    counted = {name: row["cycles"] for name, row in json.loads((GOLDEN / "counters.json").read_text()).items()}
    workloads = runpy.run_path(str(GOLDEN / "workloads.py"))["workloads"]
    sets = {
        "workloads": (GOLDEN, (case for scale in (1, 3, 8) for case in workloads(scale)), counted),
        "small cases": (GOLDEN, (case for case in load_cases(GOLDEN) if case.name in counted), counted),
        "unseen kernels": (UNSEEN, load_cases(UNSEEN), json.loads((UNSEEN / "cycles.json").read_text())),
        "new families": (FAMILIES, load_cases(FAMILIES), json.loads((FAMILIES / "cycles.json").read_text())),
    }
    results = {name: list(compare(*given)) for name, given in sets.items()}
    for name, rows in results.items():
        errors = {row[0]: row[1] / row[2] - 1 for row in rows}
        worst = ", ".join(f"{case} {errors[case]:+.0%}" for case in sorted(errors, key=lambda c: -abs(errors[c]))[:7])
        print(f"{len(rows)} {name}: {statistics.mean(map(abs, errors.values())):.1%} mean absolute error; {worst}")
    large = [row for row in results["workloads"] if row[0].endswith("_x8")]
    slowest, longest = min(row[3] / row[4] for row in large) / 1e6, max(row[4] for row in large)
    print(f"the largest workloads: at least {slowest:.1f} million warp instructions a second, at most {longest:.1f} s")
    (ROOT / "docs/timing.svg").write_text(plot(results))


if __name__ == "__main__":
    main()
