"""The regional agent daemon."""
