"""Helpers around modules and their gradients."""
