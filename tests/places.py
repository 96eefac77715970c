"""Where the tests find their inputs."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED_TRACES = ROOT.parent / "shared" / "traces"
RECORDINGS = ROOT / "tests" / "data" / "recordings"
STORED_EXPORTS = ROOT / "tests" / "data" / "exports"
