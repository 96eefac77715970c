"""One rank's findings on collectives, and what it offers to those on pipelines."""
