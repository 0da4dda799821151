"""The project's development tools. `python -m tools`, in the repository's root, lists them.

A tool is a module with a `main` function, in the package of one of the jobs. Its docstring is its help.
"""

import argparse
import sys


def argument_parser(description):
    """Return a parser whose help keeps the layout of a tool's docstring."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def command_line(module_name):
    """Return the command that runs a tool in a new process, given the `__name__` of its module."""
    return [sys.executable, "-m", *module_name.replace("_", "-").split(".")]
