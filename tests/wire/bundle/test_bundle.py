"""The manifest, and inference on a bundle of trivial models."""

import json

import numpy as np
import pytest

from tests.support.fixtures import save_model
from tieline_wire.bundle.inference import BundlePolicy, RegionModel
from tieline_wire.bundle.manifest import Gate, Manifest, RegionManifest, read_manifest, write_manifest
from tieline_wire.common.errors import UserError

# An observation is a loading, a busbar and a load; the scores are the observation itself.
IDENTITY_MODEL = "(float[B, 3] observation) => (float[B, 3] scores) {scores = Identity(observation)}"
ACTIVATE_ALL_MODEL = "(float[B, 2] present) => (float[B, 2] active) {active = Exp(present)}"


def write_bundle(directory, text=IDENTITY_MODEL):
    layout = {"loading": [0], "busbar": np.array([0]), "load_p": (0,)}
    regions = tuple(
        RegionManifest(
            f"r{n}", (n,), layout, np.array([-1, n, n]), (0, 0, 6), save_model(directory / f"r{n}.onnx", text)
        )
        for n in range(2)
    )
    coordinator = save_model(directory / "coordinator.onnx", ACTIVATE_ALL_MODEL)
    write_manifest(
        Manifest(case="c", fingerprint="f", gate=Gate(0.9, 4), coordinator=coordinator, regions=regions), directory
    )
    return directory


UNCONGESTED, SPLIT, CONGESTED = np.float32([[0.5, 0, 9]]), np.float32([[0.5, 1, 0]]), np.float32([[0.9, 0, 9]])


@pytest.mark.parametrize(
    ("observations", "options", "actions"),
    [
        ([UNCONGESTED, UNCONGESTED], {"step": 4}, [0, 0]),
        ([UNCONGESTED, CONGESTED], {"step": 1}, [2, 2]),
        ([UNCONGESTED, SPLIT], {"step": 3}, [0, 0]),
        ([UNCONGESTED, SPLIT], {"step": 4}, [2, 1]),
        ([UNCONGESTED, CONGESTED], {"step": 1, "present": [True, False]}, [0, 0]),
        ([UNCONGESTED, CONGESTED], {"step": 1, "present": [False, True]}, [0, 2]),
        ([UNCONGESTED, CONGESTED], {"step": 1, "coordinated": False}, [2, 2]),
        ([UNCONGESTED, SPLIT], {"step": 3, "coordinated": False, "present": [False, True]}, [0, 1]),
        ([CONGESTED, np.float32([[0.9, 0, np.nan]])], {"step": 1}, [2, 0]),
    ],
)
def test_gate_and_presence_determine_the_actions(tmp_path, observations, options, actions):
    assert BundlePolicy(write_bundle(tmp_path)).decide(observations, **options).tolist() == [actions]


def test_proposals_come_best_first_and_are_no_op_on_nan(tmp_path):
    agent = BundlePolicy(write_bundle(tmp_path)).agents[0]
    assert agent.propose_actions(np.float32([[1, 9, 8], [1, np.nan, 2]]), 2).tolist() == [[1, 2], [0, 0]]


def test_proposals_cover_several_substations(tmp_path):
    model = save_model(tmp_path / "r.onnx", IDENTITY_MODEL.replace("3", "5"))
    layout = {"loading": range(4), "busbar": (0,)}
    region = RegionManifest("r", (0, 1), layout, (-1, 0, 0, 0, 1), (0, 2, 4, 6, 2), model)
    manifest = Manifest(case="c", fingerprint="f", gate=Gate(0.9), coordinator=model, regions=(region,))
    scores = np.float32([[-9, 5, 4.9, 4.8, 4], [-9, 5, 4.9, 4.8, -3]])
    assert RegionModel(tmp_path, manifest, "r").propose_actions(scores, 3).tolist() == [[1, 4, 2], [1, 2, 3]]


def test_batched_inference_matches_single_rows(tmp_path):
    policy, rng = BundlePolicy(write_bundle(tmp_path)), np.random.default_rng(0)
    observations = rng.random((2, 200, 3), np.float32)
    steps, present = rng.integers(8, size=200), rng.random((200, 2)) < 0.8
    rows = [policy.decide(observations[:, [i]], steps[i], present[i])[0] for i in range(200)]
    assert policy.decide(observations, steps, present).tolist() == np.array(rows).tolist()
    assert np.any(rows)


def test_without_a_gate_every_step_decides():
    assert Gate(None).is_open(np.zeros(2), False, 1).tolist() == [True, True]
    assert Gate(None).alarm_threshold == 0.95


def test_the_identity_follows_the_models_and_not_the_files_layout(tmp_path):
    identity = read_manifest(write_bundle(tmp_path)).identity
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    assert read_manifest(tmp_path).identity == identity
    assert read_manifest(write_bundle(tmp_path, IDENTITY_MODEL.replace("Identity", "Neg"))).identity != identity


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format":1', '"format":2', "has format 2"),
        ('"case":', '"cases":', "unknown field `cases`"),
        ('"r0.onnx"', '"../r0.onnx"', "model.file"),
        ('"name":"r0"', '"name":"r 0"', "name"),
        ('"name":"r0"', '"name":"r1"', "share a name"),
        ("[-1,0,0]", "[-1,0,1]", "outside the region"),
        ("[0,0,6]", "[0,0]", "one length"),
        ('"threshold":0.9', '"threshold":"high"', "threshold"),
        ('{"format"', '{"deep":' + "[" * 100_000 + '"format"', "not a valid manifest"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_manifest_raises_user_error(tmp_path, old, new, cause):
    path = write_bundle(tmp_path) / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=f"manifest.json.*{cause}"):
        read_manifest(tmp_path)


def test_directory_without_a_manifest_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"has no manifest\.json"):
        read_manifest(tmp_path)
    with pytest.raises(UserError, match="no such directory"):
        read_manifest(tmp_path / "missing")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (IDENTITY_MODEL.replace("3", "4"), "does not run"),
        (IDENTITY_MODEL.replace("observation", "x"), "does not run"),
        (
            "(float[B, 3] observation) => (float[B, 6] scores) {scores = Concat<axis=1>(observation, observation)}",
            "shape",
        ),
    ],
)
def test_model_that_mismatches_the_manifest_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"r0.onnx.*{cause}"):
        BundlePolicy(write_bundle(tmp_path, text))
