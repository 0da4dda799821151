"""Compare predicted cycles with the H100's, draw docs/timing.svg, and write the errors to expect."""

import functools
import itertools
import json
import math
import statistics
from typing import NamedTuple

import warplens
from harness import GOLDEN, RECORDED, ROOT, verify
from harness.spec import load_cases
from harness.workloads import workloads
from tools import argument_parser
from warplens.timing import validity
from warplens.timing.prediction import Timing

TIMING = RECORDED / "timing"
FEWEST_FOR_A_FIGURE = 5

load = functools.cache(warplens.load)
MARKS = {"small cases": ("#888", "○"), "workloads": ("#0b62b3", "■"), "unseen kernels": ("#c2410c", "▲")}
MARKS["held-out versions"] = ("#15803d", "◆")


class Row(NamedTuple):
    name: str
    timing: Timing
    measured: int

    @property
    def error(self):
        return self.timing.cycles / self.measured - 1


def compare(folder, cases, measured, warm=False):
    for case in cases:
        kernel = load(verify.cubin(folder, case.source, "sm_90a"))[case.kernel]
        timing, _ = verify.launch(functools.partial(kernel.time, warm=warm, sample=True), vars(case), case.args)
        yield Row(case.name, timing, measured[case.name])


def recorded(folder, file="cycles.json"):
    return folder, load_cases(folder), json.loads((folder / file).read_text())


def mean_error(rows):
    return statistics.mean(abs(row.error) for row in rows)


def worst_pick(rows):
    """Return how much slower the variant predicted to be fastest is than the true fastest, in the worst family."""
    families = [list(group) for _, group in itertools.groupby(rows, lambda row: row.name.partition("_")[0])]
    picks = (min(family, key=lambda row: row.timing.cycles) for family in families)
    return max(
        pick.measured / min(row.measured for row in family) - 1 for pick, family in zip(picks, families, strict=True)
    )


def expected_errors(rows):
    """Return the mean error of all validated launches, and of each limiter that enough launches had."""
    valid = [row for row in rows if row.timing.validated]
    groups = {name: [row for row in valid if row.timing.limiter == name] for name in {r.timing.limiter for r in valid}}
    groups = {name: group for name, group in sorted(groups.items()) if len(group) >= FEWEST_FOR_A_FIGURE}
    return {name: round(mean_error(group), 2) for name, group in ({"all": valid} | groups).items()}


def interval(rows):
    """Return the range of measured over predicted cycles that holds nine in ten launches like the validated ones.

    These are the order statistics of split conformal prediction, with one in twenty left on each side.
    """
    ratios = sorted(row.measured / row.timing.cycles for row in rows if row.timing.validated)
    rank = (len(ratios) + 1) // 20
    return [math.floor(100 * ratios[rank - 1]) / 100, math.ceil(100 * ratios[-rank]) / 100]


def write_errors(rows):
    errors = json.loads(validity.ERRORS.read_text()) | {
        "h100": {"mean": expected_errors(rows), "interval": interval(rows)}
    }
    entries = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in errors.items())
    validity.ERRORS.write_text(f"{{\n{entries}\n}}\n")


def plot(results):
    def place(cycles):
        return round(140 * math.log10(cycles / 3000))

    parts = ['<rect width="560" height="520" fill="#fff"/><path d="M70 470L530 10" stroke="#aaa"/>']
    for tick in (5_000, 20_000, 100_000, 500_000, 2_500_000):
        x, y = 70 + place(tick), 470 - place(tick)
        parts.append(f'<path d="M{x} 10V470M70 {y}H530" stroke="#e4e4e4"/><text x="{x}" y="486">{tick:,}</text>')
        parts.append(f'<text x="46" y="{y + 4}">{tick:,}</text>')
    for row, (name, (colour, mark)) in enumerate(MARKS.items()):
        parts.append(f'<g fill="{colour}"><text x="440" y="{400 + 18 * row}">{mark} {name}</text>')
        parts += [
            f'<text x="{70 + place(r.measured)}" y="{474 - place(r.timing.cycles)}">{mark}</text>'
            for r in results[name]
        ]
        parts.append("</g>")
    parts.append('<text x="300" y="510">cycles on an H100</text>')
    parts.append('<text transform="translate(14 240) rotate(-90)">predicted cycles</text>')
    style = 'viewBox="0 0 560 520" width="560" font-family="sans-serif" font-size="11" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {style}>{"".join(parts)}</svg>\n'


def main():
    argument_parser(__doc__).parse_args()
    counted = {name: row["cycles"] for name, row in json.loads((GOLDEN / "counters.json").read_text()).items()}
    sets = {
        "held-out versions": recorded(TIMING / "heldout"),
        "held-out versions, warm": (*recorded(TIMING / "heldout", "warm.json"), True),
        "unseen kernels": recorded(TIMING / "unseen"),
        "earlier versions": recorded(TIMING / "families"),
        "earlier versions, warm": (*recorded(TIMING / "families", "warm.json"), True),
        "workloads": (GOLDEN, (case for scale in (1, 3, 8) for case in workloads(scale)), counted),
        "small cases": (GOLDEN, (case for case in load_cases(GOLDEN) if case.name in counted), counted),
    }
    results = {}
    for name, given in sets.items():
        rows = results[name] = list(compare(*given))
        worst = ", ".join(f"{row.name} {row.error:+.0%}" for row in sorted(rows, key=lambda row: -abs(row.error))[:7])
        pick = f"; worst pick {worst_pick(rows):.0%}" if "versions" in name else ""
        bias = statistics.median(row.error for row in rows)
        errors = f"{mean_error(rows):.1%} mean absolute error, {bias:+.1%} median error"
        print(f"{len(rows)} {name}: {errors}{pick}; {worst}", flush=True)
    independent = [*results["held-out versions"], *results["unseen kernels"], *results["workloads"]]
    write_errors(independent)
    (ROOT / "docs/timing.svg").write_text(plot(results))
