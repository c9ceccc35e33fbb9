"""The disk cache, input limits and error formatting."""
