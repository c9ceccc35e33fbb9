"""The study file: shared settings, per-variant overrides, and seeds."""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tieline_trainer.config.settings import NonNegativeInt, Settings, parse_config_table, read_toml, resolve_settings
from tieline_trainer.training.fit import check_settings
from tieline_wire.bundle.manifest import NAME_PATTERN
from tieline_wire.common.documents import Record
from tieline_wire.common.errors import UserError

FORMAT = 1
BASELINES = ("do-nothing", "greedy")
_MAX_SEEDS, _MAX_VARIANTS = 1000, 100
_SHARED_SETTINGS = ("case", "regions", "scenarios", "steps", "minutes", "clock", "device")  # equal for all variants


class _StudyFile(Record, frozen=True):
    variants: Annotated[dict[str, dict[str, Any]], Meta(min_length=1, max_length=_MAX_VARIANTS)]
    format: int = FORMAT
    title: str = ""
    seeds: (
        Annotated[int, Meta(ge=1, le=_MAX_SEEDS)]
        | Annotated[list[NonNegativeInt], Meta(min_length=1, max_length=_MAX_SEEDS)]
    ) = 3
    test_scenarios: str | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


class Study(NamedTuple):
    title: str
    seeds: tuple[int, ...]
    shared: Settings
    variants: dict[str, Settings]  # the first is the reference of the paired comparison
    test_scenarios: Path | None


def read_study(path: Path, options: dict[str, Any] | None = None, test_scenarios: Path | None = None) -> Study:
    """Read a study file. `options` override its shared settings, and `test_scenarios` its test scenario path."""
    try:
        file = msgspec.convert(
            {key.lower().replace("-", "_"): value for key, value in read_toml(path).items()}, _StudyFile
        )
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {str(error).replace('`$.', '`')}") from None
    if file.format != FORMAT:
        raise UserError(f"{path} has format {file.format}, and this version of Tieline reads format {FORMAT}")
    seeds = tuple(range(file.seeds) if isinstance(file.seeds, int) else file.seeds)
    if len(set(seeds)) < len(seeds):
        raise UserError(f"{path}: a seed is listed twice, and would count as two runs")
    layers = [_parse_layer(file.settings, path, "settings"), options or {}]
    shared = resolve_settings(*layers)
    # Fix the budget, which a preset may vary by method, and make paths absolute for other nodes.
    fixed: dict[str, Any] = {"steps": shared.steps, "minutes": shared.minutes, "workers": 1}
    fixed |= {"scenarios": shared.scenarios and str(Path(shared.scenarios).resolve())}
    fixed |= {"case": str(Path(shared.case).resolve())} if Path(shared.case).is_file() else {}
    variants: dict[str, Settings] = {}
    for name, values in file.variants.items():
        if not re.match(NAME_PATTERN, name) or name.lower() in (*BASELINES, *map(str.lower, variants)):
            raise UserError(
                f"{path}: a variant cannot be called {name!r}; use up to 64 letters, digits, '-', '_' and '.', "
                "and neither a baseline's name nor another variant's"
            )
        overrides = _parse_layer(values, path, f"variants.{name}")
        if shared_keys := [key for key in _SHARED_SETTINGS if key in overrides]:
            raise UserError(
                f"{path}: variants.{name} sets {shared_keys[0]}, which all must share: put it under [settings]"
            )
        try:
            check_settings(variants.setdefault(name, resolve_settings(*layers, overrides, fixed)))
        except UserError as error:
            raise UserError(f"{path}: variants.{name}: {error}") from None
    if not test_scenarios and file.test_scenarios:
        test_scenarios = path.parent / file.test_scenarios
    test_scenarios = test_scenarios and test_scenarios.resolve()
    return Study(file.title or path.stem, seeds, replace(shared, **fixed), variants, test_scenarios)


def _parse_layer(values: dict[str, Any], path: Path, table: str) -> dict[str, Any]:
    layer = parse_config_table(values, path.parent, f"{path}: {table}")
    if "seed" in layer or "workers" in layer:
        raise UserError(f"{path}: {table} may set neither seed nor workers: each of `seeds` runs on one core")
    return layer
