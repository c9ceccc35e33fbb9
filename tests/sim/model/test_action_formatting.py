import numpy as np

from tieline_sim.cases.loading import load_case
from tieline_sim.model.action_formatting import ElementNames
from tieline_sim.model.actions import ActionSpace


def test_a_switching_is_described_by_element_name(bus14):
    grid, action_space = bus14.grid, ActionSpace(bus14.grid)
    assert action_space.describe_action((5, 0)) == "substation 5: busbars joined"
    lines = [grid.line_names.index("5_10_7"), grid.line_names.index("5_12_9")]
    pattern = np.sum(1 << grid.element_local_index[lines])
    assert action_space.describe_action((5, pattern)) == "substation 5: lines 5-10 and 5-12 to busbar 2"
    pattern += 1 << grid.element_local_index[2 * grid.lines + grid.gen_names.index("gen_5_2")]
    assert action_space.describe_action((5, pattern)) == "substation 5: lines 5-10 and 5-12, generator 5_2 to busbar 2"


def test_parallel_lines_have_different_names():
    names = ElementNames(load_case("bus36").grid).lines
    assert len(set(names)) == len(names) and any("(" in name for name in names)
