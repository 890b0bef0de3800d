"""The requests of decision trees: how numbers are spread, and counts at the nodes of a growing tree."""
