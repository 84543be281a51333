"""Tests of the model against the data."""
