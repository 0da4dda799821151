"""Fuzz one of the parsers in harness/parsers.py, with 2 GB of memory and 10 s for each input.

Run it with `uv run --with atheris`. An input that raises anything but `warplens.Error` is saved in FOLDER, one for each
place that raises. Once its fault is mended, make the input a test.
"""

import os
import pathlib
import sys
import tempfile
import traceback

from tools import argument_parser

INSTRUMENTED = ["warplens.readers", "warplens.assembler", "warplens.api", "warplens.cli"]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("parser")
    parser.add_argument("seconds", type=int)
    parser.add_argument("folder", type=pathlib.Path)
    options = parser.parse_args()
    import atheris

    with atheris.instrument_imports(include=INSTRUMENTED):
        import warplens
        import warplens.api.assembling
        from harness import parsers

    name, seconds = options.parser, options.seconds
    if name not in parsers.PARSERS:
        parser.error(f"the parsers are {', '.join(parsers.PARSERS)}")
    found = options.folder
    found.mkdir(parents=True, exist_ok=True)
    scratch = pathlib.Path(tempfile.mkdtemp())
    os.environ |= {"WARPLENS_DECODER": "own", "WARPLENS_CACHE": str(scratch / "cache"), "WARPLENS_CACHE_MB": "64"}
    (corpus := scratch / "corpus").mkdir()
    for number, seed in enumerate(parsers.seeds(name)):
        (corpus / str(number)).write_bytes(seed)

    def try_one(data):
        try:
            parsers.PARSERS[name](data)
        except warplens.Error:
            pass
        except Exception as error:
            frame = [each for each in traceback.extract_tb(error.__traceback__) if "warplens" in each.filename][-1]
            path = found / f"{name}-{type(error).__name__}-{pathlib.Path(frame.filename).stem}-{frame.name.strip('<>')}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", f"-artifact_prefix={found}/{name}-"]
    atheris.Setup([sys.argv[0], *limits, str(corpus)], try_one)
    atheris.Fuzz()
