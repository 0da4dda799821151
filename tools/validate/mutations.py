"""Break one thing at a time in a copy of the source, and report each break that its tests do not notice.

The list is in tools/validate/_mutation_list.py. `--check` runs no test: it only makes sure that each mutation still
applies, and that its tests still exist.
"""

import ast
import difflib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT
from tools import argument_parser
from tools.validate._mutation_list import MUTATIONS

PACKAGE = ROOT / "src/warplens"
TESTS = ROOT / "tests"


class StaleMutation(Exception):
    """The code or the tests have changed, and the mutation no longer fits them."""


@functools.cache
def texts_under(place):
    return {path: path.read_text() for path in ([place] if place.is_file() else sorted(place.rglob("*.py")))}


def nearest(text, candidates):
    return "".join(f"; the nearest is {line!r}" for line in difflib.get_close_matches(text, candidates, 1, 0.3))


def names_in(source):
    """Return the variables and attributes that some Python code uses."""
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name | ast.Attribute)]
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}


def mutated(mutation):
    """Return the file that a mutation changes, and the file's new text."""
    texts = texts_under(PACKAGE / mutation.package)
    paths = [path for path, text in texts.items() for _ in range(text.count(mutation.old))]
    if len(paths) != 1:
        lines = {line.strip() for text in texts.values() for line in text.splitlines()}
        raise StaleMutation(f"it occurs {len(paths)} times{nearest(mutation.old, lines)}")
    [path] = paths
    text = texts[path].replace(mutation.old, mutation.new)
    # A mutant that fails on a syntax error or an unknown name would be noticed whatever the tests check.
    try:
        unknown = names_in(text) - names_in(texts[path])
    except SyntaxError as error:
        raise StaleMutation(f"its result does not parse: {error}") from None
    if unknown:
        raise StaleMutation(f"its replacement uses {', '.join(sorted(unknown))}, which {path.name} does not")
    return path, text


def require_tests(mutation):
    for target in mutation.tests.partition(" -k ")[0].split():
        file, _, name = target.partition("::")
        if not (TESTS / file).exists():
            raise StaleMutation(f"tests/{file} does not exist")
        names = re.findall(r"def (test_\w+)", "".join(texts_under(TESTS / file).values()))
        if name and name.partition("[")[0] not in names:
            raise StaleMutation(f"tests/{file} has no {name}{nearest(name, names)}")


def stale(mutations):
    """Yield a message for each mutation that no longer applies."""
    for mutation in mutations:
        try:
            mutated(mutation)
            require_tests(mutation)
        except StaleMutation as error:
            yield f"{mutation.package}: {mutation.old!r}: {error}"


def first_failure(mutation, scratch):
    """Run a mutation's tests on a mutated copy of the source. Return the first that fails or crashes, or None."""
    shutil.copytree(ROOT / "src", scratch / "src", dirs_exist_ok=True)
    path, text = mutated(mutation)
    (scratch / path.relative_to(ROOT)).write_text(text)
    environment = {"WARPLENS_CACHE": str(scratch / "cache"), **os.environ, "PYTHONPATH": str(scratch / "src")}
    command = [sys.executable, "-m", "pytest", "-xq", "-rf", *mutation.tests.split()]
    done = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True, text=True)
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    if done.returncode < 0 and (crashed := re.search(r" in (test_\w+)", done.stderr)):
        return f"CRASHED {crashed[1]}"
    if done.returncode and not failures:
        sys.exit(f"{mutation.package}: {mutation.old!r}: pytest itself failed\n{done.stdout}{done.stderr}")
    return failures[0] if failures else None


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("words", nargs="*", help="take only mutations whose package or old text has one of these")
    parser.add_argument("--check", action="store_true", help="only check that the mutations still apply")
    options = parser.parse_args()
    chosen = [each for each in MUTATIONS if any(w in each.package or w in each.old for w in options.words or [""])]
    if not chosen:
        parser.error("no mutation has any of those words")
    if problems := list(stale(chosen)):
        return "\n".join(["These mutations in tools/validate/_mutation_list.py need repair:", *problems])
    if options.check:
        print(f"All {len(chosen)} mutations apply.")
        return 0
    noticed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for mutation in chosen:
            failure = first_failure(mutation, Path(scratch))
            noticed += failure is not None
            print(f"{mutation.package}: {mutation.old!r}\n    {(failure or 'NOT NOTICED')[:200]}", flush=True)
    print(f"{noticed} of {len(chosen)} noticed")
    return noticed < len(chosen)
