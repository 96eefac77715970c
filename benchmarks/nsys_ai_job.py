"""What nsys-ai does in the comparison. It runs in that tool's own environment.

This is its `summary`, which reads only the kernels. The command itself would download an extension
of DuckDB and leave a cache beside the input, so this uses its other backend, Python's sqlite3.
"""

import sqlite3
import sys
from pathlib import Path

from nsys_ai.profile import Profile
from nsys_ai.summary import auto_commentary, format_text, gpu_summary

address = f"{Path(sys.argv[1]).absolute().as_uri()}?mode=ro"
profile = Profile._from_conn(sqlite3.connect(address, uri=True))
for device in profile.meta.devices:
    summary = gpu_summary(profile, device)
    print(format_text(summary), auto_commentary(summary), sep="\n\n")
