"""The sections of a report, each as a list of blocks."""
