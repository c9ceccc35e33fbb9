"""The benchmark cases shipped with Grid2Op, with the regions of the MARL2Grid benchmark."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class BuiltInCase(NamedTuple):
    grid2op_name: str
    regions: tuple[str, ...]  # per region: substation indices and inclusive ranges


_BUS14 = ("0-2 4", "3 6-8", "5 9-13")
_BUS36 = ("0-4", "6-9 16", "5 10-15 32 35", "17-31 33 34")
_BUS118 = (
    "0-13 15 116",
    "14 16-18 29 32 37",
    "33-36",
    "38-41",
    "42-47",
    "48-63 65 66",
    "23 64 70-72",
    "67-69 73-78 80 115 117",
    "79 81-101",
    "102-111",
    "19-22 24-28 30 31 112-114",
)

BUILT_IN = {
    "bus14": BuiltInCase("rte_case14_realistic", _BUS14),
    "bus14-sandbox": BuiltInCase("l2rpn_case14_sandbox", _BUS14),
    "bus36": BuiltInCase("l2rpn_wcci_2020", _BUS36),
    "bus36-icaps": BuiltInCase("l2rpn_icaps_2021", _BUS36),
    "bus118": BuiltInCase("l2rpn_wcci_2022_dev", _BUS118),
}


def _parse_indices(text: str) -> tuple[int, ...]:
    ranges = [token.split("-") for token in text.split()]
    return tuple(index for bounds in ranges for index in range(int(bounds[0]), int(bounds[-1]) + 1))


def get_built_in_regions(name: str) -> dict[str, tuple[int, ...]]:
    return {f"r{i}": _parse_indices(text) for i, text in enumerate(BUILT_IN[name].regions)}


def get_environment_directory(grid2op_name: str) -> Path:
    """Return the data directory of an environment in the installed Grid2Op, without its slow import."""
    package = find_spec("grid2op")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'grid2op'", name="grid2op")
    return Path(package.origin).parent / "data" / grid2op_name
