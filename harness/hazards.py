"""Kernels with a deliberate scheduling hazard, whose behaviour on a GPU is recorded."""

# A comparison sets P0, some instruction follows after a few cycles, and P0 is stored much later. P0 is only ever data.
PREDICATE_PROBE = """code for sm_90a
Function : k
[B------:R-:W0:-:S02] S2R R5, SR_TID.X ;
[B------:R-:W1:-:S02] LDC.64 R2, c[0x0][0x210] ;
[B------:R-:W-:Y:S15] ULDC.64 UR4, c[0x0][0x208] ;
[B01----:R-:W-:Y:S15] IMAD.WIDE.U32 R2, R5, 0x4, R2 ;
[B------:R-:W-:Y:S15] ISETP.NE.AND P0, PT, R5, R5, PT ;
[B------:R-:W-:-:S{cycles:02}] ISETP.EQ.AND P0, PT, R5, R5, PT ;
[B------:R-:W-:Y:S15] {follower} ;
[B------:R-:W-:Y:S15] NOP ;
[B------:R-:W-:Y:S15] SEL R0, RZ, 0x1, !P0 ;
[B------:R-:W-:-:S01] STG.E desc[UR4][R2.64], R0 ;
[B------:R-:W-:-:S05] EXIT ;
"""
PROBE_CYCLES = range(1, 9)


def patched(image, mutant):
    """Apply a row of mutants.json to a cubin. It replaces two neighbouring instructions."""
    return image[: mutant["offset"]] + bytes.fromhex(mutant["bytes"]) + image[mutant["offset"] + 32 :]
