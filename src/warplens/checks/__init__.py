"""Findings: what is wrong with a kernel, where, why, and what to do about it."""
