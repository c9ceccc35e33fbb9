"""Policies, learners, search, evaluation, export and reports."""
