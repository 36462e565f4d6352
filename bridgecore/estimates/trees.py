"""Extremely randomised trees (Geurts et al., 2006), grown by scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.cells import principal_axes
from bridgecore.estimates.predictors import Forest, Predictor
from bridgecore.estimates.views import BALANCED
from bridgecore.settings import Count

#: Splits are judged on this many principal axes of the target, and among this many columns.
SPLIT_AXES, SPLIT_COLUMNS = 24, 48
#: Wider sources are split along their principal axes.
MOST_COLUMNS = 2048
MOST_ROWS, MOST_DEPTH = 8192, 32
FOLDS = 3
_TYPES = (np.int64, np.int16, np.float32, np.int32, np.int32)


@dataclass(frozen=True)
class Trees(Candidate, name="trees"):
    """Each tree leaves out a third of the groups, and predicts those.

    A leaf keeps one of its pairs, and not their mean, so the forest's size does not grow with
    the target's length.
    """

    title = "trees"
    count: Count = 120

    def fits(self, problem: Problem) -> Iterator[Fit]:
        from sklearn.tree import ExtraTreeRegressor  # slow to import

        source, codes = problem.source, problem.codes
        wide = source.width > MOST_COLUMNS
        inner: Predictor = source.view(BALANCED).predictor if wide else source.standardised()
        points = inner(source.paired).contiguous().numpy()
        aims = (codes.paired @ principal_axes(codes.paired, SPLIT_AXES)).double().numpy()
        rng, tables, size, depth = np.random.default_rng(problem.seed), [], 0, 0
        total, rounds = torch.zeros_like(codes.paired), 0
        count = min(self.count, problem.steps)
        while rounds * FOLDS < count and not (rounds >= 8 and problem.late()):
            for fold in problem.folds(FOLDS, rounds):
                known = rng.permutation(np.flatnonzero(~fold.numpy()))[:MOST_ROWS]
                tree = ExtraTreeRegressor(
                    max_features=min(SPLIT_COLUMNS, points.shape[1]),
                    max_depth=MOST_DEPTH,
                    random_state=int(rng.integers(2**31)),
                ).fit(points[known], aims[known]).tree_  # fmt: skip
                leaves, nodes = tree.apply(points), np.arange(tree.node_count)
                rows = np.zeros_like(nodes)
                rows[leaves[known]] = known
                total[fold] += codes.paired[rows[leaves[fold.numpy()]]]
                children = np.stack([tree.children_left, tree.children_right], 1)
                children = np.where(children < 0, nodes[:, None], children) + size
                table = ([size], tree.feature.clip(0), tree.threshold, children, rows)
                tables.append(list(map(np.asarray, table, _TYPES)))
                size, depth = size + len(nodes), max(depth, tree.max_depth)
            rounds += 1
        roots, features, thresholds, links, members = (
            torch.from_numpy(np.concatenate(column)) for column in zip(*tables, strict=True)
        )
        forest = Forest(inner, roots, features, thresholds, links, members, codes.paired, depth)
        yield codes.fit(forest, total / rounds)
