"""`make run`: a pipeline on two device actors, with its plan, its results, and its time beside NumPy's."""

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from anfray.pipeline.pipeline import Pipeline
from benchmarks.measure import ROOT, best_times, restart_in_fair_environment, timed


def main():
    restart_in_fair_environment()
    path = Path(os.path.relpath(ROOT / "configs" / "plate.yaml"))
    pipeline = Pipeline(path, ray=None if find_spec("ray") else "none")
    devices = "device actors" if pipeline.uses_ray else "local devices"
    plan, planning = timed(pipeline.plan)
    print(f"The plan, as `anfray explain {path}` shows it:\n\n{plan}\n")
    print("Starting Ray..." if pipeline.uses_ray else "This Python has no Ray: staying in this process.", flush=True)

    with ExitStack() as stack:
        runtime, starting = timed(lambda: stack.enter_context(pipeline.runtime()))
        for actor in (runtime.coordinator, *runtime.devices):
            print(f"  {actor.name} is process {actor.pid}")
        values, first = timed(lambda: pipeline.run(runtime))
        stats = runtime.stats()
        calls = {"anfray": pipeline.evaluate, "NumPy": lambda: pipeline.evaluate(compiled=False)}
        times = best_times(calls, budget=0.5)

    for name, expected in pipeline.evaluate(compiled=False).items():
        np.testing.assert_allclose(values[name], expected, rtol=1e-12, strict=True, err_msg=name)
    print("\nThe results, which agree with NumPy's:")
    for output in pipeline.outputs:
        print(f"  {output.summary(values[output.name])}")
    print(f"\nOne call: {stats['externals']} segments, {stats['transfers']} transfers, {stats['bytes_moved']:,} bytes")
    print(f"  NumPy, the same code in one process {times['NumPy']:7.3f} s")
    print(f"  anfray, on two {devices}        {times['anfray']:7.3f} s   {times['NumPy'] / times['anfray']:.1f}x")
    print(f"  anfray's first call, with compiling {planning + first:7.3f} s")
    if pipeline.uses_ray:
        print(f"  starting Ray, once                  {starting:7.3f} s")


if __name__ == "__main__":
    main()
