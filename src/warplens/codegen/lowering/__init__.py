"""Lower `ir` values and effects to LLVM text. All three tiers use these modules."""
