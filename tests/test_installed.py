"""The installed distribution runs outside the checkout, with only its packaged files."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A temporary git repository with the working tree's files that git does not ignore."""
    directory = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    run_command("git", "init", "-q", cwd=directory)
    run_command("git", "add", ".", cwd=directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    run_command("git", *identity, "commit", "-qm", "All", cwd=directory)
    return directory


def install_package(source, target):
    options = ["--no-deps", "--no-build-isolation", "--no-compile"]
    run_command(sys.executable, "-m", "pip", "install", *options, "-t", target, source)
    return {path.relative_to(target): path.read_bytes() for path in target.glob("tieline_*/**/*") if path.is_file()}


def test_wheel_matches_git_install_and_runs_fit_export_and_up(repository, tmp_path):
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository)
    site = tmp_path / "site"
    wheel_files = install_package(next(tmp_path.glob("*.whl")), site)
    assert wheel_files == install_package(f"git+{repository.as_uri()}", tmp_path / "from-git")
    run_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    module_path = run_command(sys.executable, "-c", "import tieline_sim; print(tieline_sim.__file__)", **run_options)
    assert str(site) in module_path
    fit_options = ["--steps=2000", "--grids=16", "--validation-episodes=1", "--workers=1"]
    run_command(site / "bin/trainer", "fit", *fit_options, **run_options)
    run_command(site / "bin/trainer", "export", **run_options)
    up_options = ["--limit=1", "--max-steps=20", "--json"]
    output = run_command(site / "bin/sim", "up", "bundles/bus14-1", *up_options, **run_options)
    assert json.loads(output)["steps"] == 20


def list_requirements(extra=None):
    """The canonical names of the base dependencies and of those that `extra` adds, directly or through other extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"].get(extra, []))
    names = set()
    for requirement in requirements:
        if requirement.name == project["name"]:
            names = names.union(*map(list_requirements, requirement.extras))
        else:
            names.add(canonicalize_name(requirement.name))
    return names


def list_imported_packages(directory):
    modules = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules.update([node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names])
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return {package for package in packages if not package.startswith("tieline_")}


def find_undeclared_packages(directory, extra):
    distributions, declared = packages_distributions(), list_requirements(extra)
    return {
        package
        for package in list_imported_packages(directory)
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }


@pytest.mark.parametrize(
    ("directory", "extra", "optional_packages"),
    [
        ("wire", None, set()),
        ("agents", None, set()),
        ("coordinator", None, set()),
        ("sim", "simbench", {"matplotlib"}),
        ("trainer", "ray", set()),
    ],
)
def test_every_imported_package_is_a_declared_dependency(directory, extra, optional_packages):
    assert find_undeclared_packages(ROOT / directory, extra) == optional_packages
