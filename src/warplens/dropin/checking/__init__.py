"""What `--check` follows from one call to the next: the order of commands, and what each does to memory."""
