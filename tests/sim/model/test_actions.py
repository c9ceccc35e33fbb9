from dataclasses import replace

import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.model.action_types.busbar_switching import MAX_ENUMERATED_ELEMENTS, decode_patterns, encode_patterns
from tieline_sim.model.actions import ActionSpace


@pytest.mark.parametrize(("name", "entries"), [("bus14", 106), ("bus36", 66_679), ("bus118", 72_545)])
def test_catalogue_sizes(name, entries):
    grid = load_case(name).grid
    assert ActionSpace.build(grid).size == entries


def test_every_split_leaves_each_busbar_a_line_and_two_elements_and_has_no_mirror_image():
    grid = load_case("bus36").grid
    catalogue = ActionSpace.build(grid)
    for substation in np.unique(catalogue.substation[1:]):
        elements = grid.substation_elements[substation]
        patterns = catalogue.pattern[catalogue.substation == substation]
        assert patterns[0] == 0
        on_second_busbar = decode_patterns(patterns[1:], len(elements))
        for side in (on_second_busbar, ~on_second_busbar):
            assert side.sum(axis=1).min() >= 2
            assert side[:, elements < 2 * grid.lines].any(axis=1).all()
        assert len(np.unique(np.vstack([on_second_busbar, ~on_second_busbar]), axis=0)) == 2 * len(on_second_busbar)


@pytest.mark.parametrize("elements", [MAX_ENUMERATED_ELEMENTS + 1, 200])
def test_a_substation_too_large_to_enumerate_is_sampled(elements):
    grid = load_case("bus14").grid
    extra_load_count = elements - len(grid.substation_elements[1])
    large_grid = replace(grid, load_substation=np.append(grid.load_substation, [1] * extra_load_count))
    catalogue = ActionSpace.build(large_grid, [1])
    assert 1000 < catalogue.size <= 4098
    assert (catalogue.pattern >= 0).all()
    assert np.array_equal(catalogue.pattern, ActionSpace.build(large_grid, [1]).pattern)


def test_a_reduced_catalogue_keeps_the_join_of_each_split_substation():
    grid = load_case("bus14").grid
    catalogue = ActionSpace.build(grid)
    split = np.flatnonzero((catalogue.substation == 3) & (catalogue.pattern > 0))[2]
    reduced = catalogue.reduce_actions(np.array([split]))
    assert reduced.actions.tolist() == [[-1, 0], [3, 0], [3, catalogue.pattern[split]]]


def test_patterns_are_encoded_from_busbars():
    grid = load_case("bus14").grid
    busbar = np.zeros(len(grid.element_substation))
    busbar[grid.substation_elements[5][[1, 4]]] = 1
    assert encode_patterns(grid, busbar).tolist() == [0] * 5 + [0b10010] + [0] * 8
