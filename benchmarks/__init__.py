"""Measurements, on the tests' tables: `python -m benchmarks.SCRIPT [PART...]`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
