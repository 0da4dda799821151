"""How lanes, warps and blocks part, wait for each other and meet again."""
