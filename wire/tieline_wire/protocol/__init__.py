"""The messages of a live step, and their encoding."""
