"""Peak memory and time of reading a large CSV file with an empty cache: python -m benchmarks.table_memory [MIB]"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from tieline_sim.cases.loading import load_case
from tieline_sim.model.case import Case
from tieline_sim.scenarios.loading import load_scenarios

BLOCK_ROWS = 10_000
# (case, decimal sign, decimal places, whether there is a time column)
TABLES = [("case118", ".", 2, True), ("case118", ",", 2, True), ("case118", ".", 1, False), ("case9", ".", 2, True)]


def write_table(path: Path, case: Case, size: int, decimal: str, places: int, has_times: bool) -> None:
    """Write at least `size` bytes with the active power of every load and generator."""
    grid = case.grid
    set_points = np.concatenate([grid.default_row[grid.row_slices[quantity]] for quantity in ("load_p", "gen_p")])
    values = set_points * np.random.default_rng(0).uniform(0.5, 1, (BLOCK_ROWS, len(set_points)))
    frame = pd.DataFrame(values, columns=grid.load_names + grid.gen_names)
    header, *lines = frame.to_csv(sep=";", decimal=decimal, float_format=f"%.{places}f", index=False).splitlines(True)
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(BLOCK_ROWS).astype("timedelta64[m]")
    with path.open("w") as file:
        file.write("time;" * has_times + header)
        while file.tell() < size:
            file.writelines(map("{};{}".format, times.astype(str), lines) if has_times else lines)
            times += np.timedelta64(BLOCK_ROWS, "m")


def measure_reading(case: Case, small_path: Path, path: Path) -> tuple[int, float]:
    """Return the growth of the peak resident size in bytes, and the processor time."""
    load_scenarios(case, small_path)  # imports the readers
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    start = time.process_time()
    load_scenarios(case, path)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - resident_bytes, time.process_time() - start


def main() -> None:
    size = int(sys.argv[1] if len(sys.argv) > 1 else 200) * 2**20
    print("| network | values | rows | file, MiB | peak, MiB | ratio | seconds |\n|---|---|---|---|---|---|---|")
    for name, decimal, places, has_times in TABLES:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["TIELINE_CACHE"] = directory
            case, path, small_path = load_case(name), Path(directory, "large.csv"), Path(directory, "small.csv")
            write_table(path, case, size, decimal, places, has_times)
            with path.open() as file:
                small_path.write_text("".join(next(file) for _ in range(10)))
                row_count = 9 + sum(1 for _ in file)
            # A new process for each table, since the peak never falls.
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                peak, seconds = executor.submit(measure_reading, case, small_path, path).result()
            file_size = path.stat().st_size
        values = f"`12{decimal}{'34'[:places]}`" + ", with times" * has_times
        print(
            f"| `{name}` | {values} | {row_count:,} | {file_size / 2**20:.0f} | {peak / 2**20:.0f} "
            f"| {peak / file_size:.1f} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
