"""Find the instruction forms that each recorded case executes, from which the tests choose their cases.

Run it after adding or rebuilding cases. It runs only those that have changed, and writes tests/recorded/forms.json.
"""

import multiprocessing

from harness import EDGES, GOLDEN, HOPPER, RECORDED, forms, verify
from tools import argument_parser
from warplens.program.operands import Memory, Name, RegisterOperand


def operand_kind(operand):
    """Describe an operand without its register's number or its value."""
    match operand:
        case RegisterOperand(register=register):
            kind = register.file + "Z" * (not str(register)[-1].isdigit())
        case Memory():
            space = "c" * (operand.bank is not None) + "desc" * (operand.descriptor is not None)
            kind = f"{space}[{'+'.join(map(operand_kind, operand.terms))}]"
        case Name():
            kind = operand.text
        case _:
            kind = type(operand).__name__.lower()
    signs = "-" * operand.negated + "~" * operand.inverted + "|" * operand.absolute
    return ".".join((signs + kind, *operand.suffixes))


def form_text(form):
    guard = "@ " if form.guard else ""
    return f"{guard}{'.'.join((form.opcode, *form.modifiers))} {','.join(map(operand_kind, form.operands))}".strip()


def profile(run):
    """Run a case, and note the forms of the instructions that at least one lane executed."""
    folder = RECORDED / run.set
    row, before, _ = verify.cases(folder)[run.name]
    kernel = verify.load_kernel(folder, row, run.arch)
    stats, _ = verify.launch(kernel.stats, row, before)
    executed = {counts.address for counts in stats.instructions if counts.executed_lanes}
    code = kernel.internal.info.code.instructions
    texts = frozenset(form_text(each.form) for each in code if each.address in executed)
    return forms.Profile(forms.digest(run), len(code), texts)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--jobs", type=int)
    jobs = parser.parse_args().jobs
    runs = [
        forms.Run(folder.name, name, arch)
        for folder in (GOLDEN, EDGES, HOPPER)
        for name, (row, _, _) in verify.cases(folder).items()
        for arch in row["archs"]
    ]
    profiles = {run.key: forms.current_profile(run) for run in runs}
    stale = [run for run in runs if not profiles[run.key]]
    with multiprocessing.Pool(jobs) as pool:
        profiles |= zip((run.key for run in stale), pool.map(profile, stale, chunksize=20), strict=True)
    forms.write_table(profiles)
    print(f"{len(stale)} of {len(runs)} runs were profiled")
