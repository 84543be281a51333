"""A model in no program's language, and the passes over it. It is analysed and compiled, never executed."""
