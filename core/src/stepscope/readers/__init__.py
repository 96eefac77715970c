"""Bytes to raw events, one sub-package per format."""
