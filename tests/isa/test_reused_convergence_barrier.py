"""Lanes that pass a convergence barrier while others have yielded may reuse its register."""

import numpy as np
from helpers.support import listing

SPIN_LOCK = """
  MOV R2, c[0x0][0x210] ;
  MOV R3, c[0x0][0x214] ;
  MOV R6, RZ ;
  MOV R7, 0x1 ;
  BSSY B0, `(.L_locked) ;
.L_retry:
  YIELD ;
  ATOMG.E.CAS.STRONG.GPU PT, R4, [R2.64], R6, R7 ;
  ISETP.NE.AND P0, PT, R4, RZ, PT ;
  @P0 BRA `(.L_retry) ;
  BSYNC B0 ;
.L_locked:
  BSSY B0, `(.L_unlock) ;
  LDG.E R5, [R2.64+0x4] ;
  IADD3 R5, R5, 0x1, RZ ;
  STG.E [R2.64+0x4], R5 ;
  BSYNC B0 ;
.L_unlock:
  STG.E.STRONG.GPU [R2.64], RZ ;
  EXIT ;
"""


def test_every_lane_gets_a_lock_whose_holder_reuses_the_barrier():
    lock_and_count = np.zeros(2, np.int32)
    listing(SPIN_LOCK)(1, 32, (lock_and_count,))
    assert lock_and_count.tolist() == [0, 32]
