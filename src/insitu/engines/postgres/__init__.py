"""PostgreSQL, as a client and from inside a backend."""
