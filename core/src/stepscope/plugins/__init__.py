"""The hooks, what they exchange, and the plugins that answer them."""
