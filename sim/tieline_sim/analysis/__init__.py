"""Checks of a case before training, and derived thermal limits."""
