"""What XProf does in the comparison. It runs in that tool's own environment."""

import shutil
import sys
import tempfile
from pathlib import Path

from xprof.convert import raw_to_tool_data

# XProf leaves a cache beside its input, which would answer the next run.
folder = Path(tempfile.mkdtemp())
try:
    link = folder / "host.xplane.pb"
    link.symlink_to(Path(sys.argv[1]).resolve())
    overview, _ = raw_to_tool_data.xspace_to_tool_data([str(link)], "overview_page", {})
finally:
    shutil.rmtree(folder)
if not overview:
    sys.exit("XProf gave no overview")
print(overview)
