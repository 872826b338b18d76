"""From the sunk form to loop IR: views become arithmetic, array work fuses into loop nests, buffers are planned.

The CPU and GPU backends both render the result.
"""

from anfray.kernels.lowering import lower
from anfray.kernels.translation import OperationUse, lowering_for

__all__ = ["OperationUse", "lower", "lowering_for"]
