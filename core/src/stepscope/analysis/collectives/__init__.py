"""Collectives: what each rank recorded of them, and which are the same across ranks."""
