"""`stepscope record`: runs a program that knows nothing of us, and records its steps."""
