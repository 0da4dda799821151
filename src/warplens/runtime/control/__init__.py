"""How lanes, warps and blocks diverge, wait for each other and reconverge."""
