"""Which registers each instruction uses, which are live, and which instruction wrote them."""
