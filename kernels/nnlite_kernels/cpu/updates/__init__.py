"""Optimizer steps: `sweep` is the loop, and `rules` has each optimizer."""
