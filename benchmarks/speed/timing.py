"""Throughput measurement."""

import time
from statistics import median

MIN_SECONDS = 1.0
MIN_REPEATS = 3


def measure_rate(workload, prepare=lambda: None):
    """Median items per CPU second. `workload` returns its item count; `prepare` and one warm-up are not timed."""
    rates, elapsed = [], 0.0
    prepare()
    workload()
    while elapsed < MIN_SECONDS or len(rates) < MIN_REPEATS:
        prepare()
        start_time = time.process_time()
        count = workload()
        rates.append(count / (seconds := time.process_time() - start_time))
        elapsed += seconds
    return median(rates)
