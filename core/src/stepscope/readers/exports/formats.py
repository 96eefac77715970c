"""The reader of each format. They are slow to import, and most traces need none."""

from stepscope.readers.exports.chrome import read_chrome
from stepscope.readers.exports.parquet import read_parquet
from stepscope.readers.exports.xplane import read_xplane

READERS = {"chrome": read_chrome, "parquet": read_parquet, "xplane": read_xplane}
