"""The study, error models, the fitted model and the records of a result. It imports nothing else of ours."""
