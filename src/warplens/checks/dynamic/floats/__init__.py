"""Find the instruction at which a NaN or an infinity is born, if it goes on to reach global memory.

A float is *special* if it is a NaN or an infinity. One that came from ordinary values has a *tag*, which is a byte that
names its birth. Each byte of the registers and of shared, local and tensor memory has a hidden byte beside it, and a
float's tag lies beside its top byte. So tags go wherever the bytes go, and only arithmetic needs to know the types. A
special constant or input has no tag, and neither has whatever it is passed on to.
"""
