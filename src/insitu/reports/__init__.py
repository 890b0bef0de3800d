"""Rendering the facts, tables and charts that a model lists, as text or HTML."""
