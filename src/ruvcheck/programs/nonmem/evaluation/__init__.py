"""A run's model on its data, and the evidence that it is the run's."""
