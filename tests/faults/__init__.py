"""The faults that users' files have, a module for each section of ../shared/faults.md.

A module's `ROWS` follows its section's table, row for row. A row maps the names of its cases to
checks, each of which takes a `Bench`.
"""
