"""The algorithms, which solve on summaries; and what all models share: fitting, scoring and storage."""
