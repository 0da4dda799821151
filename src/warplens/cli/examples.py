"""The examples that end each verb's `--help`. The tests run those that need no terminal and no GPU."""

_LAUNCH = "saxpy.cu --block 8 -- 'f32[8]=1' 'f32[8]=arange' 2 8"
EXAMPLES = {
    "run": [f"warplens run {_LAUNCH}"],
    "explain": ["warplens explain saxpy.cu", "warplens explain 'IADD3.X R3, RZ, R5, RZ, P0, !PT'"],
    "check": ["warplens check saxpy.cu", f"warplens check {_LAUNCH}"],
    "trace": [f"warplens trace {_LAUNCH}"],
    "debug": [f"warplens debug {_LAUNCH}"],
    "report": [f"warplens report -o saxpy.html {_LAUNCH}"],
    "time": [f"warplens time {_LAUNCH}"],
    "diff": ["warplens diff old.cubin new.cubin --limit spills=0"],
    "assemble": [
        "warplens explain old.cubin --editable > k.sass",
        "warplens assemble k.sass --into old.cubin -o tuned.cubin",
    ],
    "exec": ["warplens exec --check -- python train.py"],
    "capture": ["warplens capture -o launches --launch 'attention*' -- python train.py"],
    "list": ["warplens list saxpy.cu"],
    "doctor": ["warplens doctor"],
}


def epilog(verb: str) -> str:
    """Format a verb's examples. The backspace at the start keeps Click from rewrapping them."""
    return "\n  ".join(["\b\nExample:", *EXAMPLES[verb]])
