"""Errors, atomic files, versioned documents, addresses and command-line helpers."""
