"""Keeps what was worked out from files, for as long as they and our code are unchanged."""
