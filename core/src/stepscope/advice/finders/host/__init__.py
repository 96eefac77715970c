"""The findings on the host's own work: slow Python, and slow operators."""
