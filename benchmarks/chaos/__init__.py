"""Random plans under random faults, judged by a log that the engine does not write. See docs/benchmarks.md."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests"))  # For support.topology.
