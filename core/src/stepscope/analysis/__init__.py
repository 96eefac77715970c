"""One file per table."""

# The name of the built-in plugin that declares these tables.
STEPSCOPE_NAME = "tables"
