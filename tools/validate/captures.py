"""Run every saved launch in some folders, and count how many give the GPU's bits."""

import collections
from pathlib import Path

import warplens
from tools import argument_parser
from warplens.api import capture, verdict


def outcome(saved):
    if saved.refusal:
        return "refused", saved.refusal
    try:
        saved.kernel(**saved.keywords, output=len)
    except warplens.Error as error:
        return type(error).__name__, str(error)
    found = verdict.after_run(saved)
    return found.result, found.difference or ""


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    kernels = collections.defaultdict(set)
    for path in sorted(path for folder in folders for path in folder.glob("*.launch")):
        saved = capture.read(str(path))
        result, detail = outcome(saved)
        kernels[result].add(saved.kernel.symbol)
        if result != "equal":
            print(f"{path.name}: {result}: {detail}", flush=True)
    if not kernels:
        parser.error("there is no .launch file in those folders")
    print("different kernels:", ", ".join(f"{len(symbols)} {result}" for result, symbols in kernels.items()))
