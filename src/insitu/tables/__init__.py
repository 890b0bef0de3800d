"""Tables, and how their columns become the inputs of a model."""
