"""Numba kernels: the AC power flow, the rules of a step, and the episode loop."""
