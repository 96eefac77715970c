"""SQL over the events and the tables, on DuckDB."""
