"""The plugins that ship in the core."""
