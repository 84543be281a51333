"""The dosing engine and its solvers, in the subset of Python that `models.native` compiles."""
