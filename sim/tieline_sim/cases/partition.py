"""Balanced partitioning of a graph into connected parts, with a small edge cut.

Removing one edge of a spanning tree leaves two connected parts, so a bisection is the best such cut over several
random trees. The largest part is bisected repeatedly; then each pair of adjacent parts is merged and bisected again.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array, triu
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree, shortest_path

_TREE_COUNT = 24
_REFINEMENT_PASSES = 4
_CUT_WEIGHT = 0.1  # cost of one cut edge, relative to a part's squared size error per node


def partition_graph(node_count: int, origin: np.ndarray, extremity: np.ndarray, part_count: int) -> np.ndarray:
    """Return the part index of each node. Parts are ordered by their lowest node index."""
    rng = np.random.default_rng(0)
    graph = _build_weighted_graph(node_count, origin, extremity)
    part = np.zeros(node_count, np.int64)
    for new_part in range(1, part_count):
        members = np.flatnonzero(part == np.bincount(part).argmax())
        subpart_count = max(round(len(members) * part_count / node_count), 2)
        part[members[_find_best_cut(graph[members][:, members], subpart_count // 2 / subpart_count, rng)]] = new_part
    edges = graph.tocoo()
    for _ in range(_REFINEMENT_PASSES):
        for first, second in np.unique(np.sort([part[edges.row], part[edges.col]], axis=0), axis=1).T:
            members = np.flatnonzero((part == first) | (part == second))
            subgraph = graph[members][:, members]
            if first != second and connected_components(subgraph, directed=False)[0] == 1:
                part[members] = np.where(_find_best_cut(subgraph, 0.5, rng, part[members] == second), second, first)
    return np.argsort(np.argsort(np.unique(part, return_index=True)[1]))[part]


def _build_weighted_graph(node_count: int, origin: np.ndarray, extremity: np.ndarray) -> csr_array:
    """Build a connected graph whose inter-cluster edges are heavier, so minimum spanning trees avoid them."""
    adjacency = coo_array((np.ones(len(origin)), (origin, extremity)), (node_count, node_count))
    roots = np.unique(connected_components(adjacency, directed=False)[1], return_index=True)[1]
    adjacency += coo_array(
        (np.ones(len(roots) - 1), (roots[:-1], roots[1:])), (node_count, node_count)
    )  # chains the islands
    edges = triu(adjacency + adjacency.T, k=1, format="coo")
    hops = shortest_path(edges, directed=False, unweighted=True, indices=np.arange(0, node_count, node_count // 64 + 1))
    weight = 1 + np.abs(hops[:, edges.row] - hops[:, edges.col]).mean(axis=0)
    return csr_array((weight, (edges.row.astype(np.int32), edges.col.astype(np.int32))), (node_count, node_count))


def _find_best_cut(
    graph: csr_array, fraction: float, rng: np.random.Generator, current_cut: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of about `fraction` of the nodes: `current_cut`, unless a cheaper cut is found."""
    node_count = graph.shape[0]
    edges = graph.tocoo()

    def compute_size_cost(size: np.ndarray) -> np.ndarray:
        return np.where((size > 0) & (size < node_count), (size - fraction * node_count) ** 2 / node_count, np.inf)

    candidates = [] if current_cut is None else [current_cut]
    for _ in range(_TREE_COUNT):
        perturbed = graph.copy()
        perturbed.data += rng.random(graph.nnz)
        order, parent = breadth_first_order(minimum_spanning_tree(perturbed), 0, directed=False)
        subtree_sizes, parents = [1] * node_count, parent.tolist()
        for node in order[:0:-1].tolist():
            subtree_sizes[parents[node]] += subtree_sizes[node]
        costs = compute_size_cost(np.array([subtree_sizes, node_count - np.array(subtree_sizes)]))
        flipped, root = np.unravel_index(costs.argmin(), costs.shape)
        in_subtree = [node == root for node in range(node_count)]
        for node in order[1:].tolist():
            in_subtree[node] |= in_subtree[parents[node]]
        candidates.append(np.array(in_subtree) != flipped)
    masks = np.array(candidates)
    cost = compute_size_cost(masks.sum(axis=1)) + _CUT_WEIGHT * (masks[:, edges.row] != masks[:, edges.col]).sum(axis=1)
    return masks[cost.argmin()]
