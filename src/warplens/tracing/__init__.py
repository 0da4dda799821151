"""Observe a launch: count what all of it does, record every step of chosen warps, and debug from that recording."""
