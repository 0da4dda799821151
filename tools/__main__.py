"""List the tools, or run one: python -m tools [JOB [TOOL [ARGUMENT...]]]"""

import ast
import importlib
import pathlib
import sys

FOLDER = pathlib.Path(__file__).parent
JOBS = ("generate", "record", "validate", "benchmark")


def summary(path):
    """Return the first line of a module's docstring. The module is not imported, since some need large packages."""
    return ast.get_docstring(ast.parse(path.read_text())).partition("\n")[0]


def tools_of(job):
    return {path.stem.replace("_", "-"): path for path in sorted((FOLDER / job).glob("[!_]*.py"))}


def listing(jobs):
    lines = ["usage: python -m tools JOB TOOL [--help]"]
    for job in jobs:
        lines += ["", f"{job}: {summary(FOLDER / job / '__init__.py')}"]
        lines += [f"  {name:23}{summary(path)}" for name, path in tools_of(job).items()]
    return "\n".join(lines)


def run(job, name, arguments):
    sys.argv = [f"python -m tools {job} {name}", *arguments]
    return importlib.import_module(f"tools.{job}.{name.replace('-', '_')}").main()


def main(words):
    match words:
        case [] | ["-h" | "--help"]:
            print(listing(JOBS))
        case [job] | [job, "-h" | "--help"] if job in JOBS:
            print(listing([job]))
        case [job, name, *arguments] if job in JOBS and name in tools_of(job):
            return run(job, name, arguments)
        case _:
            print(f"There is no tool `{' '.join(words[:2])}`.\n\n{listing(JOBS)}", file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
