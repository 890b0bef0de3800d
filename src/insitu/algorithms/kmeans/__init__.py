"""k-means: seeding from summaries, Lloyd's iterations, and the model."""
