"""Write the plugins' simulated samples.

python examples/simulate_samples.py
"""

import gzip
from pathlib import Path

from simulation.ascend import as_ascend
from simulation.dialects import as_new_xpu, as_rocm
from simulation.run import Run

PLUGINS = Path(__file__).parents[1] / "plugins"

if __name__ == "__main__":
    for vendor, write in {"ascend": as_ascend, "rocm": as_rocm, "xpu": as_new_xpu}.items():
        sample = PLUGINS / vendor / "src" / f"stepscope_{vendor}" / "simulated.json.gz"
        sample.write_bytes(gzip.compress(write(Run()).encode(), mtime=0))
