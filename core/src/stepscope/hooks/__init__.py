"""The hooks, the values that they exchange, and the manager that calls them."""
