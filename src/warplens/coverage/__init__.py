"""Coverage of device code: programs leave their code and its counts in a folder, and a report is made from that."""
