"""Bytes to raw events and back, with a sub-package for each format."""
