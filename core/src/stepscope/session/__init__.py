"""Many files: finding their ranks and captures, caching them, and running analyses on them."""
