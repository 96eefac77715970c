"""The faults that users' files have, with a module for each kind, which its `SECTION` names.

A module's `ROWS` has a row for each fault that stepscope claims to handle. A row maps the names of
its cases to checks, each of which takes a `Bench`. `MORE` has further cases in the same form.
"""
