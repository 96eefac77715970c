"""The findings on first calls, compilers and the management of memory."""
