"""Joint association on the host: each object goes to at most one of a video's targets."""

import numpy as np

from siamjax.geometry.boxes import iou, xywh_to_cxcywh
from siamjax.tracking.state import MIN_AFFINITY, NO_PROPOSAL, SAME_OBJECT_IOU

# The columns of a proposal; see `Association.get_proposals`.
_BOX, _AFFINITY, _IS_DISTRACTOR = slice(4), 4, 5


def associate_targets(proposals: np.ndarray) -> dict[int, int]:
    """Assigns objects to the targets that compete for one, to maximize the product of affinities.

    Args:
      proposals: [N, K, 6], as from `Association.get_proposals`.

    Returns:
      The assigned proposal's index or `NO_PROPOSAL`, for each competing target's index.
    """
    # Imported here because it takes half a second, which a single target does not need.
    from scipy.sparse import csgraph, csr_array

    targets, indices = np.nonzero(proposals[..., _AFFINITY] > 0)
    rows = proposals[targets, indices].astype(np.float64)
    objects = _group_boxes(rows[:, _BOX], np.argsort(-rows[:, _AFFINITY], kind="stable"))
    is_shared = np.isin(objects, objects[targets != targets[objects]])
    competitors = np.unique(targets[is_shared])
    if not len(competitors):
        return {}

    # A distractor that no other target proposes is an untracked object.
    is_usable = np.isin(targets, competitors) & (is_shared | (rows[:, _IS_DISTRACTOR] == 0))
    # A target's own choice stands against no competition, however low its affinity.
    gains = np.log(rows[:, _AFFINITY] / MIN_AFFINITY)
    gains = np.where(indices == 0, np.maximum(gains, 0.01 + rows[:, _AFFINITY]), gains)
    edges = {(target, len(rows) + target): (0.0, NO_PROPOSAL) for target in competitors}
    for row in np.flatnonzero(is_usable & (gains > 0)):
        # Rows are in order of index, so a target's own choice represents its object.
        edges.setdefault((targets[row], objects[row]), (gains[row], int(indices[row])))
    edge_targets, edge_objects = np.array([*edges]).T
    graph = csr_array(
        (
            [1 + gain for gain, _ in edges.values()],  # A zero would be a missing edge.
            (np.searchsorted(competitors, edge_targets), edge_objects),
        )
    )
    matched, columns = csgraph.min_weight_full_bipartite_matching(graph, maximize=True)
    pairs = zip(competitors[matched], columns, strict=True)
    return {int(target): edges[target, column][1] for target, column in pairs}


def _group_boxes(boxes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Returns [M]: for each of `boxes` [M, 4], the first box in `order` on the same object."""
    from scipy.spatial import KDTree

    # Boxes of one object contain each other's centers, so only near pairs are compared.
    centers, radii = xywh_to_cxcywh(boxes)[:, :2], boxes[:, 2:].max(1) / 2
    neighbors = KDTree(centers).query_ball_point(centers, radii, p=np.inf)
    groups = np.full(len(boxes), -1)
    for index in order:
        if groups[index] < 0:
            groups[index] = index
            if near := [other for other in neighbors[index] if groups[other] < 0]:
                groups[np.compress(iou(boxes[near], boxes[index]) > SAME_OBJECT_IOU, near)] = index
    return groups
