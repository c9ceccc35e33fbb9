"""The `sim` commands that prepare a case and its scenarios. Imports are deferred, so that --help is fast."""

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically, require_unused

_PATH = click.Path(path_type=Path)
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")

case_option = click.option(
    "--case",
    "case_name",
    default="bus14",
    help="A built-in name, a network file, a function of pandapower.networks, a SimBench code or a case's TOML file.",
)
scenarios_option = click.option(
    "--scenarios",
    "scenario_directory",
    type=_PATH,
    help="One scenario, or a directory of them.  [default: the case's own]",
)
regions_option = click.option(
    "--regions", metavar="N|zones", help="Partition into N regions, or use the network's zones."
)
limit_option = click.option("--limit", type=click.IntRange(1), help="Take only this many scenarios, in name order.")


@click.command("check")
@case_option
@scenarios_option
@regions_option
@limit_option
@click.option(
    "--draw", "image_path", type=_PATH, help="Draw the grid and its regions into this .png, .svg or .pdf file."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def check_command(
    case_name: str,
    scenario_directory: Path | None,
    regions: str | None,
    limit: int | None,
    image_path: Path | None,
    as_json: bool,
) -> None:
    """Read and solve a case and its scenarios, and say whether training is worth starting."""
    from tieline_sim.analysis.check import check_case, format_report
    from tieline_sim.cases.loading import load_case, read_source_network
    from tieline_sim.scenarios.loading import load_scenarios

    if image_path:
        if image_path.suffix.lower() not in _IMAGE_SUFFIXES:
            raise UserError(f"--draw {image_path}: the name must end in one of {', '.join(_IMAGE_SUFFIXES)}")
        require_unused(image_path)
    case = load_case(case_name, regions)
    if image_path:
        from tieline_sim.analysis.drawing import draw_grid

        draw_grid(case, image_path)
    report = check_case(case, load_scenarios(case, scenario_directory, limit), read_source_network(case_name))
    option_values = {"--case": case_name, "--scenarios": scenario_directory, "--regions": regions}
    options = shlex.join(
        argument for option, value in option_values.items() if value for argument in (option, str(value))
    )
    click.echo(json.dumps(asdict(report)) if as_json else format_report(report, options))


@click.command("limits")
@case_option
@scenarios_option
@regions_option
@click.option(
    "--overloaded",
    type=click.FloatRange(0.1, 40),
    default=5.0,
    help="Maximum percentage of time with an overloaded line, when no action is taken.",
)
@click.option("--out", type=_PATH, required=True, help="The case's TOML file to write.")
def limits_command(
    case_name: str, scenario_directory: Path | None, regions: str | None, overloaded: float, out: Path
) -> None:
    """Derive line limits from the scenarios, and write a case that has them.

    They make a grid worth training on, and say nothing of what its real lines can carry.
    """
    from tieline_sim.analysis.limits import derive_limits
    from tieline_sim.cases.case_file import write_case_file
    from tieline_sim.cases.loading import build_case_file, load_case
    from tieline_sim.scenarios.loading import load_scenarios

    if out.suffix.lower() != ".toml":
        raise UserError(f"--out {out}: a case file must end in .toml")
    require_unused(out)
    case = load_case(case_name, regions)
    derived = derive_limits(case, load_scenarios(case, scenario_directory), overloaded / 100)
    case_file = build_case_file(case_name, base_directory=out.parent)
    case_file.limits = derived.amperes
    case_file.regions = {
        name: [case.grid.substation_names[i] for i in members] for name, members in case.regions.items()
    }
    if scenario_directory:
        case_file.scenarios = os.path.relpath(scenario_directory.resolve(), out.parent.resolve())
    write_case_file(
        case_file, out, "Written by `sim limits`. The limits are derived from scenarios: they are not ratings."
    )
    click.echo(f"Wrote {out}. Its bottlenecks are {', '.join(derived.bottlenecks)}.")
    click.echo(f"Next: sim check --case {shlex.quote(str(out))}")


@click.command("generate")
@case_option
@scenarios_option
@click.option("--count", type=click.IntRange(1, 10_000), default=24, help="How many scenarios to make.")
@click.option("--days", type=click.IntRange(1, 366), default=7, help="The length of each.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed gives other scenarios.")
@click.option("--out", type=_PATH, required=True, help="The new directory to write them into.")
def generate_command(
    case_name: str, scenario_directory: Path | None, count: int, days: int, seed: int, out: Path
) -> None:
    """Make scenarios like the given ones, or from the set points of a network that has none."""
    from tieline_sim.cases.loading import load_case
    from tieline_sim.scenarios.generators import generate_scenarios
    from tieline_sim.scenarios.grid2op_files import write_scenario
    from tieline_sim.scenarios.loading import load_scenarios

    with create_directory_atomically(out) as temporary_directory:
        case = load_case(case_name)
        templates = load_scenarios(case, scenario_directory) if scenario_directory or case.source else []
        for scenario in generate_scenarios(case, templates, count, days, seed):
            write_scenario(case, scenario, temporary_directory / scenario.name)
    source_description = f"{len(templates)} given ones" if templates else "the network's set points"
    click.echo(f"Wrote {count} scenarios of {days} days into {out}, from {source_description}.")


@click.command("split")
@case_option
@scenarios_option
@click.option(
    "--days", type=click.IntRange(1, 366), default=7, help="Cut longer scenarios into segments of this length."
)
@click.option("--every", type=click.IntRange(2), default=4, help="Hold out every n-th segment.")
@click.option("--out", type=_PATH, required=True, help="The new directory to write train/ and test/ into.")
def split_command(case_name: str, scenario_directory: Path | None, days: int, every: int, out: Path) -> None:
    """Cut time series into scenarios, and hold some out for testing."""
    from tieline_sim.cases.loading import load_case
    from tieline_sim.scenarios.generators import split_scenario
    from tieline_sim.scenarios.grid2op_files import write_scenario
    from tieline_sim.scenarios.loading import load_scenarios

    with create_directory_atomically(out) as temporary_directory:
        case = load_case(case_name)
        segments = [
            segment
            for scenario in load_scenarios(case, scenario_directory)
            for segment in split_scenario(scenario, days)
        ]
        if len(segments) < every:
            raise UserError(
                f"--every {every}: there are only {len(segments)} segments of {days} days. Lower it, or --days"
            )
        for ordinal, segment in enumerate(segments, 1):
            write_scenario(case, segment, temporary_directory / ("train" if ordinal % every else "test") / segment.name)
    test_count = len(segments) // every
    click.echo(
        f"Wrote {len(segments) - test_count} scenarios into {out / 'train'}, and {test_count} into {out / 'test'}."
    )


COMMANDS = [check_command, limits_command, generate_command, split_command]
