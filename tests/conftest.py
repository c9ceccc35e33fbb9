from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fixtures import make_bundle
from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.bundle.manifest import read_manifest


@pytest.fixture(scope="session")
def public_data():
    """The directory of public L2RPN scenarios next to the checkout, if present."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public scenarios are not at ../shared/data")
    return directory


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A briefly trained bus14 run."""
    from tieline_trainer.config.settings import resolve_settings
    from tieline_trainer.training.fit import fit_run

    overrides = {
        "steps": 400_000,
        "workers": 1,
        "imitation": 0.6,
        "grids": 128,
        "validations": 1,
        "validation_episodes": 2,
    }
    return fit_run(resolve_settings(overrides), tmp_path_factory.mktemp("trained") / "run")


@pytest.fixture(scope="session")
def bundle(run):
    """The directory of that run's bundle. Copy it before changing it."""
    from tieline_trainer.runs.export import export_bundle

    directory = run.directory.with_name("bundle")
    export_bundle(run, directory)
    return directory


@pytest.fixture(scope="session")
def bus14():
    return load_case("bus14")


@pytest.fixture(scope="session")
def messaging_bundle(bus14, tmp_path_factory):
    """A bundle with inter-agent messages, whose manifest lists scenario 001 as training data."""
    digest = load_scenarios(bus14, None)[1].digest
    return make_bundle(tmp_path_factory.mktemp("messaging"), bus14, message_size=4, trained_on=(digest,))


@pytest.fixture(scope="session")
def untrained_bundle(bus14, tmp_path_factory):
    """A bundle without messages, as the shield requires."""
    return make_bundle(tmp_path_factory.mktemp("untrained"), bus14, seed=2)


@pytest.fixture(scope="session")
def manifest(messaging_bundle):
    return read_manifest(messaging_bundle)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def module_stack():
    with ExitStack() as stack:
        yield stack
