"""The tables, and what they share: the call tree, costing and matched collectives."""
