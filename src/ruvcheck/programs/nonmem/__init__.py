"""NONMEM: from the files of a run to a study with its model."""
