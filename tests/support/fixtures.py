"""Small untrained bundles. Their agents switch often, mostly without causing overloads."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tieline_sim.cases.store import compute_fingerprint, save_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.bundle.manifest import CASE_DIRECTORY, Gate, Manifest, ModelFile, RegionManifest, write_manifest

GATE = Gate(0.8, 7)


def save_model(path, text, **constants):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]> model ' + text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)
    return ModelFile.from_path(path)


def _sample_weights(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def _save_region_model(path, rng, size, actions, message_size):
    if not message_size:
        text = f"(float[B, {size}] observation) => (float[B, {actions}] scores)"
        return save_model(
            path, text + "{x = MatMul(observation, w) scores = Sin(x)}", w=_sample_weights(rng, size, actions)
        )
    text = f"""(float[B, {size}] observation, float[B, {message_size}] heard)
        => (float[B, {actions}] scores, float[B, {message_size}] message) {{
        x = MatMul(observation, w) y = MatMul(heard, h) z = Add(x, y) scores = Sin(z)
        s = MatMul(observation, m) message = Sin(s) }}"""
    shapes = {"w": (size, actions), "h": (message_size, actions), "m": (size, message_size)}
    return save_model(path, text, **{name: _sample_weights(rng, *shape) for name, shape in shapes.items()})


def _save_coordinator_model(path, rng, size, regions, message_size):
    """The model activates the highest-scoring region, and sends each region the sum of the others' messages."""
    inputs = f"float[B, {size}] observations, float[B, {regions}] present"
    outputs = f"float[B, {regions}] active"
    body = "x = MatMul(observations, w) y = Sin(x) z = Exp(y) p = Mul(z, present) active = Hardmax(p)"
    constants = {"w": _sample_weights(rng, size, regions)}
    if message_size:
        inputs += f", float[B, {regions}, {message_size}] messages"
        outputs += f", float[B, {regions}, {message_size}] heard"
        body += " heard = MatMul(others, messages)"
        constants["others"] = 1 - np.eye(regions, dtype=np.float32)
    return save_model(path, f"({inputs}) => ({outputs}) {{{body}}}", **constants)


def _save_value_model(path, grid):
    """The value is the negated maximum loading, scaled by 100."""
    width = ObservationSpec(grid).size
    text = f"""(float[B, {width}] observation) => (float[B, 1] value) {{
        loading = MatMul(observation, w) peak = ReduceMax(loading, axes) value = Neg(peak) }}"""
    return save_model(path, text, w=100 * np.eye(width, grid.lines, dtype=np.float32), axes=np.array([1]))


def _build_catalogue(case, scenario, substations):
    """Three actions: no-op, a merge, and the split that raises the first row's loadings least."""
    simulation = Simulation(case, Twin(case.grid))

    def compute_loading_increase(switching):
        simulation.reset(scenario)
        before = simulation.loading
        simulation.step([switching])
        return np.inf if simulation.done else (simulation.loading**4 - before**4).max()

    splits = [pair for pair in ActionSpace.build(case.grid, substations).actions.tolist() if pair[1]]
    substation, pattern = min(splits[:200], key=compute_loading_increase)
    return (-1, substation, substation), (0, 0, pattern)


def make_bundle(directory, case, seed=0, gate=GATE, message_size=0, trained_on=()):
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    scenario = load_scenarios(case, None, 1)[0]
    regions = []
    for name, substations in case.regions.items():
        spec = ObservationSpec(case.grid, substations)
        model = _save_region_model(directory / f"{name}.onnx", rng, spec.size, 3, message_size)
        regions.append(
            RegionManifest(name, substations, spec.layout, *_build_catalogue(case, scenario, substations), model)
        )
    size = sum(region.observation_size for region in regions)
    manifest = Manifest(
        case=case.name,
        fingerprint=compute_fingerprint(case),
        gate=gate,
        message_size=message_size,
        trained_on=trained_on,
        coordinator=_save_coordinator_model(directory / "coordinator.onnx", rng, size, len(regions), message_size),
        value=_save_value_model(directory / "value.onnx", case.grid),
        regions=tuple(regions),
    )
    write_manifest(manifest, directory)
    save_case(case, directory / CASE_DIRECTORY)
    return directory
