"""Thin commands. They import the library when they run, so that `--help` stays quick."""
