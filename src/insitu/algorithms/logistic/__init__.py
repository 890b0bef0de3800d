"""Logistic regression: Newton's method, and the model."""
