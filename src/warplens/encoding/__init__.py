"""Decode and encode instructions, from sm_75 on. One table drives both directions."""
