"""Measure the time and memory that the docs report."""
