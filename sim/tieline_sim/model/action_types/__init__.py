"""The kinds of action that an `ActionSpace` holds."""
