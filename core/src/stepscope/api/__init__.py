"""The public entry points, which put the built-ins and the plugins together."""
