"""Bits to the text of instructions and back, from sm_75 on. One table drives both directions."""
