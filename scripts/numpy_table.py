"""Write the table in docs/reference/numpy.md of what is native on each device.

    python scripts/numpy_table.py

Each ufunc of the operation table and each function that has a rule is compiled for an example call in each dtype,
and the backends are asked about the operations that come out. No device is needed.
"""

import linecache
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from anfray import backends
from anfray.api.errors import Location
from anfray.frontend.caller import Options
from anfray.frontend.library.registry import FUNCTIONS
from anfray.frontend.translate import translate
from anfray.ir.nodes import reachable
from anfray.ir.operation import Operation, operations
from anfray.ops import elementwise
from anfray.passes.dead_code import remove_dead_code

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "numpy.md"
MARK = "<!-- scripts/numpy_table.py writes everything below. -->\n"
DEVICES = {"CPU": "CPU", "GPU": "GPU", "Ascend": "Ascend simulator"}
DTYPES = {"?": "b", "i1": "i8", "i4": "i32", "i8": "i64", "f2": "f16", "f4": "f32", "f8": "f64", "c16": "c"}

# They only ask about types and sizes, make scalars, or work on lists.
UNLISTED = """size shape ndim isscalar dtype finfo iinfo result_type promote_types can_cast issubdtype isdtype
    iscomplexobj isrealobj errstate ndindex __getitem__ fromiter"""

# The arguments of the examples. Any other function is given `a`.
ARGUMENTS = {
    "a, a": "solve lstsq dot inner vdot tensordot outer cross isclose allclose array_equal append divmod",
    "a, 1": "full_like fill_diagonal expand_dims roll pad",
    "a, 3": "tile repeat split array_split hsplit vsplit",
    "a[:1]": "squeeze",
    "a[0, 0]": "atleast_1d atleast_2d",
    "[a, a]": "asarray asanyarray",
    "a.T": "ascontiguousarray",
    "a, a[0]": "copyto",
    "a, 0, 1": "clip swapaxes moveaxis",
    "a, -1": "reshape",
    "a, a.dtype": "astype",
    "a, (2, 3, 3)": "broadcast_to",
    "a, i": "take",
    "a, i[None], 1": "take_along_axis",
    "a, stable=True": "argsort",
    "a[0], a": "searchsorted polyval",
    "a[0], a[1, 1:]": "convolve correlate",
    "a[0]": "bincount",
    "a[0], (2, 2)": "unravel_index",
    "a[None], 1": "dsplit",
    "m, a, a": "where",
    "(a, a)": "concatenate stack vstack hstack dstack column_stack",
    "3, dtype=a.dtype": "empty zeros ones eye identity tri",
    "2, dtype=a.dtype": "arange",
    "3, 1, a.dtype": "full",
    "(3, 3), a.dtype": "indices",
    "0, a[0, 0], 3": "linspace",
    "lambda p: p, (3,), dtype=a.dtype": "fromfunction",
    "'ij,jk', a, a": "einsum",
    "lambda row: row, 0, a": "apply_along_axis",
}
OTHERS = {
    "a[1:]": "a[1:]",
    "a[indices]": "a[i]",
    "a[mask]": "a[m]",
    "a[1:] = …": "a[1:] = a[0]",
    "a[indices] = …": "a[i] = a[0]",
    "a[mask] = …": "a[m] = a[m]",
    "matmul": "a @ a",
    "add.at": "np.add.at(a, i, a[0])",
    "add.outer": "np.add.outer(a, a)",
    "mgrid": "np.mgrid[0 : a[0, 0], 0:3]",
    "ndenumerate": "[*np.ndenumerate(a[0])]",
}


def examples():
    given = {name: arguments for arguments, names in ARGUMENTS.items() for name in names.split()}
    given |= {op.numpy.function.__name__: op.numpy.example for op in operations() if op.numpy}
    found = {ufunc.__name__: f"np.{ufunc.__name__}({', '.join('a' * ufunc.nin)})" for ufunc in elementwise.UFUNCS}
    for function in FUNCTIONS:
        module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
        is_numpy = module.startswith("numpy") or isinstance(function, np.ufunc)
        if is_numpy and not isinstance(function, type) and name not in UNLISTED.split():
            path = f"linalg.{name}" if module == "numpy.linalg" else name
            found[path] = f"np.{path}({given.get(name, 'a')})"
    return found | OTHERS


def function_of(example):
    source = f"def f(a, i, m):\n    result = {example}\n    return result\n"
    filename, namespace = f"<{example}>", {"np": np}
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


def native_devices(function, dtype):
    """None if NumPy itself refuses the dtype."""
    args = np.ones((3, 3), dtype), np.arange(3), np.ones((3, 3), bool)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*(arg.copy() for arg in args))
    except np.linalg.LinAlgError:  # The matrix is singular, which is no fault of its dtype.
        pass
    except (TypeError, ValueError):
        return None
    root = translate(function, args, {}, Location("<example>", 1), Options(False, ())).graph
    remove_dead_code(root)
    applies = [node for graph in reachable(root) for node in graph.body if isinstance(node.primitive, Operation)]
    steps = [(node.primitive, [arg.type for arg in node.args], node.type, node.attrs) for node in applies]
    abilities = {kind: backends.abilities("native", kind) for kind in DEVICES}
    return {kind for kind, can in abilities.items() if not any(can.lacks(*s) or can.calls_numpy(*s) for s in steps)}


def row(example):
    function = function_of(example)
    answers = {label: native_devices(function, dtype) for dtype, label in DTYPES.items()}
    accepted = {label: kinds for label, kinds in answers.items() if kinds is not None}
    assert accepted, f"{example} needs an entry in ARGUMENTS"

    def cell(kind):
        native = [label for label, kinds in accepted.items() if kind in kinds]
        lacking = [label for label in accepted if label not in native]
        if not lacking or not native:
            return "all" if native else "none"
        return f"all but {' '.join(lacking)}" if len(lacking) < len(native) else " ".join(native)

    return tuple(map(cell, DEVICES))


def table():
    groups = defaultdict(list)
    for name, example in sorted(examples().items()):
        groups[row(example)].append(f"`{name}`")
    lines = [f"| Functions | {' | '.join(DEVICES.values())} |", "|---" * (len(DEVICES) + 1) + "|"]
    lines += [f"| {', '.join(names)} | {' | '.join(cells)} |" for cells, names in sorted(groups.items())]
    return "\n".join(["", *lines, ""])


def page():
    return PAGE.read_text().partition(MARK)[0] + MARK + table()


if __name__ == "__main__":
    PAGE.write_text(page())
