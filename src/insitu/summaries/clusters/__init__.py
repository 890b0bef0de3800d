"""Rows dealt to their nearest centres: what k-means asks of a table."""
