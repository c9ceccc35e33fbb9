import re
from pathlib import Path

import pytest
import torch

from tests.support.project import TINY_SETTINGS
from tieline_trainer import api

API_DOCS = Path(__file__).parents[2] / "docs" / "api.md"
FIT_EXAMPLE, *OTHER_EXAMPLES = re.findall(r"```python\n(.*?)```", API_DOCS.read_text(), re.DOTALL)


def test_documented_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "minutes=2" in FIT_EXAMPLE
    short_budget = "steps=20_000, workers=1, grids=16, imitation=0, validations=1, validation_episodes=1"
    for example in (FIT_EXAMPLE.replace("minutes=2", short_budget), *OTHER_EXAMPLES):
        exec(example, {})
        assert capsys.readouterr().out
    assert (tmp_path / "bundles" / "first" / "manifest.json").is_file()


def test_invalid_arguments_raise_user_error(tmp_path):
    with pytest.raises(api.UserError, match="unknown field `minuets`"):
        api.fit(tmp_path / "run", minuets=1)
    with pytest.raises(api.UserError, match="engine matpower: not one of twin"):
        api.evaluate("greedy", engine="matpower")
    with pytest.raises(api.UserError, match="limit 0"):
        api.evaluate("greedy", limit=0)


def test_callers_torch_threads_and_random_state_are_preserved(tmp_path, stack):
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(3)
    random_state = torch.get_rng_state()
    run = api.fit(tmp_path / "run", **TINY_SETTINGS)
    api.evaluate(run, limit=1)
    with pytest.raises(api.UserError, match="already exists"):
        api.export(run, run)
    assert torch.get_num_threads() == 3
    assert torch.equal(torch.get_rng_state(), random_state)
