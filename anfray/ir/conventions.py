"""Numbers that lowered code and the backends' libraries agree on. Those can be built without the lowering."""

# Every dead array points at the same block of this many zeros, so a small one may be loaded like any other.
DEAD_BYTES = 4096
MAX_DETAILS = 8  # The numbers that a failed check can pass to its error.
# The handle of a big int has its sign, a size past 2**62, and these low 32 bits: quick to test, and rare in ints.
HANDLE_MARK = 0x6A09E667
