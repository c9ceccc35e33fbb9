"""The `trainer` command. Heavy libraries are imported by the subcommand that needs them."""

import json
from pathlib import Path
from typing import Any

import click

from tieline_trainer.config import paths
from tieline_trainer.config.options import add_setting_options
from tieline_trainer.config.settings import read_config, resolve_settings
from tieline_wire.common.cli import Group

PATH = click.Path(path_type=Path)


@click.group(cls=Group, extra="train")
def main() -> None:
    """Train regional agents, evaluate them, and export them for the daemons."""


@main.command()
@click.option("--out", type=PATH, help="The run's directory.  [default: a new one in runs/]")
@click.option("--config", type=PATH, help="A TOML file of the settings below; options override it.")
@click.option("--resume", is_flag=True, help="Resume the run in --out, or the latest run in runs/.")
@add_setting_options
def fit(out: Path | None, config: Path | None, resume: bool, **options: Any) -> None:
    """Train a multi-agent policy. Omitted settings come from the preset for the case and method."""
    layers = [
        read_config(config) if config else {},
        {key: value for key, value in options.items() if value is not None},
    ]
    settings = resolve_settings(*layers)
    from tieline_trainer.training import fit as fitting
    from tieline_trainer.training.progress import format_comparison

    run = fitting.resume_run(out or paths.find_latest_run(), *layers) if resume else fitting.fit_run(settings, out)
    if not fitting.is_torchrun_follower():
        comparison = run.metadata.comparison
        assert comparison is not None
        click.echo(format_comparison(comparison))
        if comparison.is_better:
            click.echo(f"The run is in {run.directory}. Next: {paths.format_export_command(run.directory)}")
        else:
            click.echo(f"The run is in {run.directory}. To train it further, resume it with a larger budget.")


@main.command()
@click.argument("run", type=PATH, required=False)
@click.option("--out", type=PATH, help="The bundle's directory.  [default: bundles/, under the run's name]")
def export(run: Path | None, out: Path | None) -> None:
    """Write the best checkpoint of RUN (else the latest in runs/) as a bundle of ONNX models."""
    run = run or paths.find_latest_run()
    out = out or paths.get_bundle_directory(run)
    from tieline_trainer.runs.export import export_bundle
    from tieline_trainer.runs.inputs import get_scenario_options
    from tieline_trainer.runs.run import Run

    source = Run(run)
    export_bundle(source, out)
    click.echo(f"The bundle is in {out}. Next: {paths.format_command('sim', 'up', out, *get_scenario_options(source))}")


@main.command()
@click.argument("subject")
@click.option("--case", help="For a baseline.  [default: bus14; a run or a bundle knows its own]")
@click.option(
    "--scenarios", type=PATH, help="A scenario's directory, or a directory of them.  [default: the case's own]"
)
@click.option("--limit", type=click.IntRange(1), help="Evaluate only the first N scenarios, in name order.")
@click.option("--engine", type=click.Choice(["twin", "pandapower", "grid2op"]), default="twin")
@click.option("--opponent", is_flag=True, help="Add line attacks and random maintenance.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The opponent's random seed.")
@click.option("--shield", is_flag=True, help="Let the coordinator try the agents' proposals on the twin.")
@click.option("--without", multiple=True, metavar="NAME", help="Disable a region's agent, or `coordinator`.")
@click.option("--n-1", "n_minus_1", is_flag=True, help="Also report the percentage of secure N-1 contingencies.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def evaluate(
    subject: str,
    case: str | None,
    scenarios: Path | None,
    limit: int | None,
    engine: str,
    opponent: bool,
    seed: int,
    shield: bool,
    without: tuple[str, ...],
    n_minus_1: bool,
    as_json: bool,
) -> None:
    """Evaluate SUBJECT on whole scenarios: a run, a bundle, do-nothing or greedy."""
    from tieline_sim.simulation.metrics import format_metrics_table
    from tieline_trainer.evaluation import evaluate as evaluation
    from tieline_trainer.evaluation.loading import load_controller

    loaded = load_controller(subject, case, without, shield)
    summary = evaluation.evaluate_controller(loaded, scenarios, limit, engine, seed if opponent else None, n_minus_1)
    click.echo(
        json.dumps(summary)
        if as_json
        else format_metrics_table({subject + " (shield)" * shield + " (opponent)" * opponent: summary})
    )


@main.command()
@click.argument("study", type=PATH)
@click.option(
    "--out", type=PATH, help="The output directory; an existing study is resumed.  [default: studies/out/NAME]"
)
@click.option("--scenarios", type=PATH, help="The training scenarios, overriding the study file.")
@click.option("--test-scenarios", type=PATH, help="The test scenarios, overriding the study file.")
@click.option("--minutes", metavar="VALUE", help="Each run's budget, overriding the study file.")
@click.option("--workers", type=click.IntRange(1), help="Concurrent runs on this machine.  [default: one per core]")
@click.option(
    "--ray", "cluster", metavar="HOST:PORT", help="Distribute the runs over the Ray cluster with this head node."
)
def compare(
    study: Path, out: Path | None, test_scenarios: Path | None, workers: int | None, cluster: str | None, **options: Any
) -> None:
    """Train the variants in the file STUDY with equal budgets and several seeds, and write a report."""
    from tieline_sim.simulation.metrics import format_metrics_table
    from tieline_trainer.compare.report import REPORT
    from tieline_trainer.compare.runner import run_study
    from tieline_trainer.compare.study import read_study

    out = out or Path("studies", "out", study.stem)
    overrides = {key: str(value) for key, value in options.items() if value}
    summaries = run_study(read_study(study, overrides, test_scenarios), out, workers, cluster).summaries
    click.echo(
        format_metrics_table({name: row | {"completed": f"{row['completed']:.3g}"} for name, row in summaries.items()})
    )
    click.echo(f"The report is {out / REPORT}")


@main.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, help="The new run's directory.  [default: a new one in runs/]")
@click.option("--case", help="The target case.  [default: the case of RUN]")
@click.option("--scenarios", type=PATH, help="Scenarios for action space reduction and for further training.")
@click.option("--catalogue", metavar="VALUE", help="Number of splits to keep; 0 for all.  [default: the preset's]")
@click.option("--unseen", is_flag=True, help="Offer only the splits that RUN was not trained on.")
def transfer(run: Path, out: Path | None, unseen: bool, **options: Any) -> None:
    """Transfer the graph policy of RUN to another action space or case, as a new run, without training."""
    from tieline_trainer.runs.inputs import get_scenario_options
    from tieline_trainer.runs.run import Run
    from tieline_trainer.training.transfer import transfer_run

    overrides = {key: str(value.resolve() if key == "scenarios" else value) for key, value in options.items() if value}
    target = transfer_run(Run(run), out, overrides, unseen)
    command = paths.format_command("trainer", "evaluate", target.directory, *get_scenario_options(target))
    click.echo(f"The run is in {target.directory}. Next: {command}")
