"""fuzz.py PARSER SECONDS FOLDER: fuzz one of tests/harness/parsers.py, with 2 GB of memory and 10 s for each input.

Run it with `uv run --with atheris`. An input that raises anything but `warplens.Error` is saved in FOLDER, one for each
place. Once its fault is mended, make it a test.
"""

import os
import pathlib
import sys
import tempfile
import traceback

import atheris

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "tests/harness"))
with atheris.instrument_imports(include=["warplens.readers", "warplens.assembler", "warplens.api", "warplens.cli"]):
    import parsers

    import warplens
    import warplens.api.assembling


def main():
    name, seconds, folder = sys.argv[1:]
    found = pathlib.Path(folder)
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


if __name__ == "__main__":
    main()
