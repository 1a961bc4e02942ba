"""`python -m benchmarks` runs everything that this machine can, and then writes the page."""

import subprocess
import sys

ALL = (
    "latency",
    "commands",
    "faults",
    "gpu",
    "arm",
    "rp2040",
    "costs",
    "imports",
    "published_models",
    "forecasts",
    "forecasts_ahead",
    "textbook",
    "anomalies",
    "classifiers",
    "regression",
    "searches",
)

failed = [
    name
    for name in (*(sys.argv[1:] or ALL), "page")
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode
]
sys.exit(f"not measured: {', '.join(failed)}" if failed else 0)
