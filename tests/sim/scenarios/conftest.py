from dataclasses import replace

import msgspec
import pytest

from tests.support.networks import build_triangle_network, save_network
from tieline_sim.cases.loading import load_case
from tieline_sim.model.table_options import TableOptions
from tieline_sim.scenarios.loading import load_scenarios


@pytest.fixture(scope="session")
def triangle_case(tmp_path_factory):
    """Loads: Steel mill 1200 MW, Town 4 MW. Generators: Dam 30 MW, the slack Grid, Wind park 1150 MW (static)."""
    return load_case(save_network(build_triangle_network(), tmp_path_factory.mktemp("case")))


@pytest.fixture(scope="module")
def case(triangle_case, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIELINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield triangle_case


@pytest.fixture(scope="module")
def read_files(case, tmp_path_factory):
    """Write `files`, given by relative path, and load them with `options` as the [tables] section."""

    def read_files(files, /, case=case, **options):
        directory = tmp_path_factory.mktemp("series")
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_scenarios(replace(case, table_options=msgspec.convert(options, TableOptions)), directory)

    return read_files


@pytest.fixture(scope="module")
def read_scenario(read_files):
    """Load one scenario from `text`, or from `tables` by file stem."""

    def read_scenario(text=None, options=None, **tables):
        files = {f"{stem}.csv": content for stem, content in (tables or {"day": text}).items()}
        (scenario,) = read_files(files, **options or {})
        return scenario

    return read_scenario
