"""Where a tensor map keeps its fields. This is the layout that the hardware reads, since kernels may make their own.

The map starts with the tensor's address. Axes come innermost first, and sizes are stored less one.
"""

BYTES = 128

# Positions in words.
FLAGS = 2
STRIDES = 3
SIZES = 8
STEPS = 13

BOX = 55
"""The position in bytes of the box's sizes, which take a byte for each axis."""

# Positions in bits, among the flags.
RANK = 4
TYPE = 7
SWIZZLE = 13
NAN_FILL = 15
