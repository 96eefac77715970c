"""Arithmetic on arrays of spans. It knows nothing of traces."""
