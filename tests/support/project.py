"""A user's project directory (a six-bus case file with its network and scenarios), and edits to it."""

import shutil
from pathlib import Path

import pandapower as pp
import pandas as pd

RELEASE_DIRECTORY = Path(__file__).parents[1] / "stored" / "0.1.0"
TINY_SETTINGS = {"steps": 500, "workers": 1, "grids": 8, "decisions": 4, "width": 8, "critic_width": 8}
TINY_SETTINGS |= {"imitation": 0, "catalogue": 0, "validations": 1, "validation_episodes": 2}


def copy_project(directory):
    shutil.copytree(RELEASE_DIRECTORY / "scenarios", directory / "scenarios")
    for name in ("case.toml", "grid.json"):
        shutil.copy(RELEASE_DIRECTORY / name, directory)
    return directory


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def _edit_case_file(old, new):
    return lambda project: replace_text(project / "case.toml", old, new)


def _lengthen_line(project):
    network = pp.from_json(project / "grid.json")
    network.line.loc[network.line.index[2], "length_km"] *= 1.01
    pp.to_json(network, project / "grid.json")


def _halve_interval(project):
    path = project / "scenarios" / "day1.csv"
    table = pd.read_csv(path, dtype=str)
    table.assign(time=pd.date_range(table.time[0], periods=len(table), freq="450s")).to_csv(path, index=False)


# Each key is the text that an error message should contain.
EDITS = {
    "line_limit": _edit_case_file("BE = 96.92", "BE = 97"),
    "rules.substation_cooldown": _edit_case_file("substation_cooldown = 2", "substation_cooldown = 3"),
    "opponent.mean_wait": _edit_case_file("mean_wait = 30", "mean_wait = 31"),
    "regions": _edit_case_file('    "C",\n]\nr1 = [', ']\nr1 = [\n    "C",'),
    "voltage": _edit_case_file("[rules]", "[voltage]\nmin = 0.93\n[rules]"),
    "table_options": _edit_case_file("[rules]", "[tables]\nfollow_load = false\n[rules]"),
    "line_admittance": _lengthen_line,
    "interval": _halve_interval,
}
