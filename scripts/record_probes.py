"""Record how the installed NumPy behaves, for anfray/frontend/library/probes.py.

    python scripts/record_probes.py

Run it on the newest NumPy that the tests pass on, after adding a rule or a declaration. On a later release, it first
lists the functions that have changed, whose rules and declarations must be checked before `NEWEST_TESTED` is raised.
"""

import importlib
import json
import operator
import sys

import numpy as np

import anfray.frontend.translate  # noqa: F401 (It registers the rules.)
from anfray.frontend.declared.table import table
from anfray.frontend.library import probes
from anfray.frontend.library.calls import name_of
from anfray.frontend.library.registry import ATTRIBUTES, FUNCTIONS, METHODS
from anfray.frontend.values.operators import ABS, OPERATORS

CONVERSIONS = bool, int, float, complex, round, divmod, operator.index
# It would reach any memory. Having no record, it is left to Python.
UNSAFE = {np.lib.stride_tricks.as_strided}


def names():
    ufuncs = [each for each in vars(np).values() if isinstance(each, np.ufunc)]
    functions = [*FUNCTIONS, *ufuncs]
    for owner in filter(lambda owner: owner.startswith("numpy"), table()):
        module = np.emath if owner == "numpy.emath" else importlib.import_module(owner)
        functions += [getattr(module, name) for name in table()[owner] if hasattr(module, name)]
    found = {name for name in map(name_of, set(functions) - UNSAFE) if name.startswith("numpy.")}
    found |= set(map(name_of, (*CONVERSIONS, operator.getitem, operator.setitem)))
    found |= {f"operator.{op.function.__name__}" for op in (*OPERATORS.values(), ABS)}
    members = [name for cls, name in (*METHODS, *ATTRIBUTES) if cls is np.ndarray]
    found |= {f"ndarray.{name}" for name in (*members, *table()["ndarray"], *table()["scalar"])}
    binary = [each for each in ufuncs if each.nin == 2 and not each.signature]
    found |= {f"{name_of(each)}.{method}" for each in binary for method in table()["ufunc"] if method != "__call__"}
    found |= {f"{name_of(each)}.at" for each in ufuncs if each.nin == 1}
    for owner, instance in probes.OWNERS.items():
        declared = table()[owner.rpartition(".")[2]]
        found |= {f"{owner}.{name}" for name in declared if hasattr(instance(), name)}
    return sorted(name for name in found if not probes.is_exempt(name))


if __name__ == "__main__":
    digests = {name: probes.digest(name) for name in names()}
    if np.__version__ != probes.NEWEST_TESTED:
        changed = [name for name in digests if digests[name] != probes.recorded().get(name)]
        sys.exit("\n".join([f"These differ between NumPy {probes.NEWEST_TESTED} and {np.__version__}:", *changed]))
    probes.RECORD.write_text(json.dumps(digests, indent=0) + "\n")
