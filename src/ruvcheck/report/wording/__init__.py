"""The sentences of a result, made from the values that the checks return."""
