"""The function that docs/internals/walkthrough.md follows through the compiler. Run it to see every stage."""

import numpy as np

import anfray as af
from anfray.backends import ascend


def halve(x):
    with af.on("Ascend"):
        while x.max() > 1:
            x = x / 2
    return np.sort(x)


def stages():
    """Each stage's name and text. The task list is no part of the public API, so this reaches inside for it."""
    x = np.array([8, 2, 4], dtype=np.float32)
    compiled = af.jit(halve)
    plan = compiled.explain(x)
    code, _, sunk = plan.code.partition("\n\n")
    segment = compiled._prepare((x,), {}, ()).program.segments[0]
    return {
        "Plan": str(plan).replace(__file__, "halving.py"),
        "Graphs": plan.ir,
        "VM code": code,
        "Segments": sunk,
        "Task list": str(ascend.task_list(segment.unit)),
        "Result": repr(compiled(x)),
    }


if __name__ == "__main__":
    for name, text in stages().items():
        print(f"## {name}\n\n{text}\n")
