"""Runs a pipeline on the head of the cluster in configs/ray-cluster.yaml. Its arguments are those of `anfray run`:

    ray submit configs/ray-cluster.yaml examples/submit.py -- plate.yaml --set size=100

Ray copies this file alone. The pipeline, its code and its data get there as the cluster's `file_mounts`.
"""

import subprocess
import sys
from pathlib import Path

defaults = ["--ray", "auto", "--output-dir", Path.home() / "anfray-outputs"]
code = subprocess.call(
    [sys.executable, "-m", "anfray", "run", *defaults, *sys.argv[1:]], cwd=Path.home() / "anfray-job"
)
print(f"anfray ended with exit code {code}")  # `ray submit` itself ends with 1 for any failure.
sys.exit(code)
