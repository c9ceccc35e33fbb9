import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from tieline_wire.common.cli import Group
from tieline_wire.common.errors import UserError


def invoke(error, **options):
    def raise_error():
        raise error

    return CliRunner().invoke(Group(commands=[click.Command("fail", callback=raise_error)], **options), ["fail"])


@pytest.mark.parametrize(
    ("error", "options", "message"),
    [
        (UserError("x.csv: no rows"), {}, "x.csv: no rows"),
        (PermissionError(13, "Permission denied", "key.json"), {}, "key.json: Permission denied"),
        (ModuleNotFoundError(name="absent.core"), {}, f"{sys.executable} -m pip install '.[sim]'"),
        (ModuleNotFoundError(name="absent"), {"extra": "train"}, "pip install '.[train]'"),
    ],
)
def test_user_error_is_one_line(error, options, message):
    result = invoke(error, **options)
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("error", [ValueError("a bug"), ModuleNotFoundError(name="tieline_wire.misspelt")])
def test_unexpected_exception_propagates(error):
    assert invoke(error).exception is error


def test_help_imports_nothing_heavy():
    code = "import sys, tieline_agents.cli, tieline_coordinator.cli, tieline_sim.live.commands; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnxruntime", "zmq", "prometheus_client"} & set(modules)
