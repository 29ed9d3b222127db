"""The source of every figure in the manual. README.md is the index."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
RUNS = ROOT / "experiments" / "runs"  # finished parts of long experiments, which git ignores
