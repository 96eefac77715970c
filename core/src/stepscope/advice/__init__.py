"""What to do about a run: findings, the summary that ends with them, and diffs."""
