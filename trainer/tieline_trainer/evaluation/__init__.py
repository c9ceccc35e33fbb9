"""Evaluation of runs, bundles and baselines on each engine."""
