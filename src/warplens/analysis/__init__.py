"""Static facts about a kernel, derived from the definitions of its instructions."""
