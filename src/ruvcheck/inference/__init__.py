"""Simulation, modes and likelihoods of a fitted model, and whether it is the fit."""
