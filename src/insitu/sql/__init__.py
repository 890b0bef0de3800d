"""Building SQL: syntax trees, the engines' dialects, and queries that compute in stages."""
