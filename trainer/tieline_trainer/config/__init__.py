"""Training settings, their presets and their command-line options."""
