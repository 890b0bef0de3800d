"""The mining SQL. Our clauses are cut out by their tokens, and the rest reaches the engine as it was written."""
