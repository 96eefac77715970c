"""Gathers what the report shows, in a size that a page can hold."""
