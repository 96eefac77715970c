"""The inputs of fuzz.py. Its seeds come from the tests' and the examples' file writers."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

sys.path += [str(ROOT / "tests"), str(ROOT / "examples")]
