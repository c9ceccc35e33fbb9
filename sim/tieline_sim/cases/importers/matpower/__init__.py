"""Importing MATPOWER cases from .m and .mat files."""
