"""The parts of `generate encodings`, which learns the tables of encodings from what nvdisasm prints."""
