"""What a trace is, whatever its format and vendor."""
