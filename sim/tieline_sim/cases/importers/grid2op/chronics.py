"""Checks that Tieline would read from an environment's `chronics` the episodes that Grid2Op reads."""

from pathlib import Path

from tieline_sim.cases.importers.grid2op.config import CONFIG_FILE, Config, read_config
from tieline_sim.cases.importers.grid2op.parameters import Parameters
from tieline_sim.cases.initial_state import reject_initial_state
from tieline_sim.common.inputs import wrap_read_errors
from tieline_wire.common.errors import UserError

# By Grid2Op reader class: the stems of the files that it ignores and Tieline would apply.
_IGNORED_STEMS = {
    "GridStateFromFile": ("maintenance_meta",),
    "GridStateFromFileWithForecasts": ("maintenance_meta",),
    "GridStateFromFileWithForecastsWithMaintenance": ("maintenance",),
    "GridStateFromFileWithForecastsWithoutMaintenance": ("maintenance_meta", "maintenance", "hazards"),
}
_MULTI_EPISODE_CLASSES = ("Multifolder", "MultifolderWithCache")
_SUPPORTED_OPTIONS = ("chronicsClass", "gridvalueClass", "h_forecast", "chunk_size", "sep")


def find_chronics(directory: Path) -> Path | None:
    """The environment's directory of scenarios, or None if it has none. Refuses one that would be misread."""
    with wrap_read_errors(directory, "Grid2Op environment"):
        config, chronics = read_config(directory), directory / "chronics"
        if (path := config.get_value("chronics_path", "chronics")) != "chronics":
            raise UserError(f"{CONFIG_FILE}: chronics_path is {path!r}: give that path as scenarios in a case file")
        if not chronics.is_dir():
            return None
        if (directory / CONFIG_FILE).is_file():
            reader_class = _get_reader_class(config)
            reads_initial_state = not Parameters(directory).get_flag("IGNORE_INITIAL_STATE_TIME_SERIE")
            for scenario in [chronics, *sorted(filter(Path.is_dir, chronics.iterdir()))]:
                with wrap_read_errors(scenario.relative_to(directory), "scenario"):
                    _check_scenario(scenario, reader_class, reads_initial_state)
        return chronics.absolute()


def _get_reader_class(config: Config) -> str:
    """The Grid2Op class that reads one scenario."""
    options = config.get_section("data_feeding_kwargs")
    for key in options.list_keys():
        if key not in _SUPPORTED_OPTIONS and (key != "max_iter" or options.get_value(key) > 0):
            raise UserError(f"{CONFIG_FILE}: data_feeding_kwargs has {key}, which Tieline does not apply")
    supported = (*_MULTI_EPISODE_CLASSES, *_IGNORED_STEMS)
    class_name = options.get_class("chronicsClass", supported, "") or config.get_class("chronics_class", supported, "")
    if not class_name:
        raise UserError(f"{CONFIG_FILE} has no chronics_class, so Grid2Op ignores chronics: set it to Multifolder")
    if class_name not in _MULTI_EPISODE_CLASSES:
        return class_name
    return options.get_class("gridvalueClass", _IGNORED_STEMS, "") or config.get_class(
        "grid_value_class", _IGNORED_STEMS, "GridStateFromFile"
    )


def _check_scenario(scenario: Path, reader_class: str, reads_initial_state: bool) -> None:
    names = {file.name.partition(".")[0]: file.name for file in scenario.iterdir()}
    for stem in _IGNORED_STEMS[reader_class]:
        if stem in names:
            raise UserError(f"{reader_class} ignores {names[stem]}, and Tieline would apply it: remove the file")
    if "load_p" in names and "load_q" not in names:
        raise UserError("there is no load_q table: Grid2Op would keep the set points, and Tieline the power factors")
    if reads_initial_state:
        reject_initial_state(scenario)
