"""Charts as plotly's JSON, for the page and for notebooks."""
