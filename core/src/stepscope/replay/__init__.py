"""Replays a run with some of its times changed."""
