"""The parts of `derive_encodings.py`, which learns the tables of encodings from what nvdisasm prints."""
