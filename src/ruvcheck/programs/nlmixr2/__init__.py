"""nlmixr2: its tables, and error models in its language."""
