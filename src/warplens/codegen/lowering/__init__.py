"""From `ir` values and effects to LLVM text. General and tuned code are both written with these."""
