"""The callbacks that a user may pass."""
