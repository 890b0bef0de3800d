"""Requests for small, mergeable summaries of rows, each with an SQL evaluator and a kernel."""
