"""Derived timelines. They summarise work, and are never work themselves."""
