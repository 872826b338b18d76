"""Each operation once: its NumPy meaning, type rule, effects and scalar form.

The front end resolves promotion, defaults and negative axes, so operations are strict: operands already have the
dtypes that the operation computes in. Whatever is known at compile time is an attribute. Where an attribute holds
`RUN_TIME` (or a shape holds None), the value is the next argument, a Python int.
"""

from anfray.ops import arrays, elementwise, host, python, reductions, views
from anfray.ops.operation import RUN_TIME, Operation, Role

__all__ = ["RUN_TIME", "Operation", "Role", "arrays", "elementwise", "host", "python", "reductions", "views"]
