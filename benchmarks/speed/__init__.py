"""Throughput of Tieline and of comparable libraries, on one core."""
