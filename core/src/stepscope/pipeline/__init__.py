"""The stages that turn files into traces."""
