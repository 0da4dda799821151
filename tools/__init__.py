"""The project's development tools. `python -m tools`, in the repository's root, lists them.

A tool is a module with a `main` function, in the package of one of the jobs. Its docstring is its help.
"""

import argparse
import pathlib
import sys


def argument_parser(description):
    """Return a parser whose help keeps the layout of a tool's docstring."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def build_or_run(description, build, run):
    """Take one of a tool's two steps: `build(folder)` on any machine, or `run(folder, out)` on the GPU."""
    parser = argument_parser(description)
    parser.add_argument("step", choices=["build", "run"])
    parser.add_argument("folder", type=pathlib.Path, help="where the cubins are kept between the steps")
    parser.add_argument("out", type=pathlib.Path, nargs="?", default=pathlib.Path())
    options = parser.parse_args()
    return build(options.folder) if options.step == "build" else run(options.folder, options.out)


def command_line(module_name):
    """Return the command that runs a tool in a new process, given the `__name__` of its module."""
    return [sys.executable, "-m", *module_name.replace("_", "-").split(".")]
