import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy.spatial import KDTree
from sklearn.metrics import jaccard_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from bridgecore.metrics.catalogue import METRICS
from bridgecore.metrics.shape import chamfer, chamfer_matrix, iou, nearest_neighbour_accuracy


def by_trees(first, second):
    one, other = np.argwhere(first), np.argwhere(second)
    return sum((KDTree(b).query(a)[0] ** 2).mean() for a, b in ((one, other), (other, one)))


@given(arrays(bool, (6, 6, 6)).filter(np.any), arrays(bool, (6, 6, 6)).filter(np.any))
def test_iou_and_chamfer_agree_with_other_libraries(first, second):
    one, other = torch.tensor(first)[None], torch.tensor(second)[None]
    assert float(iou(one, other)) == pytest.approx(jaccard_score(first.ravel(), second.ravel()))
    assert float(chamfer(one, other)) == pytest.approx(by_trees(first, second))


def test_1nna_agrees_with_trees_and_a_classifier(solids, monkeypatch):
    monkeypatch.setattr("bridgecore.metrics.shape._BLOCK", 7)
    grids = solids(24)[1]
    expected = np.array([[by_trees(a, b) for b in grids] for a in grids])
    np.testing.assert_allclose(chamfer_matrix(torch.tensor(grids)), expected, rtol=1e-5)
    classifier, labels = KNeighborsClassifier(1, metric="precomputed"), np.arange(24) // 12
    accuracy = cross_val_score(classifier, expected, labels, cv=LeaveOneOut()).mean()
    assert nearest_neighbour_accuracy(*torch.tensor(grids).chunk(2)) == pytest.approx(accuracy)


def test_a_copy_and_empty_outputs_are_both_far_from_ideal(solids):
    real, fresh = torch.tensor(solids(200)[1]).chunk(2)
    copy, empty, good = (
        nearest_neighbour_accuracy(made, real) for made in (real, real & False, fresh)
    )
    assert (copy, empty) == (0, 1)
    assert max((copy, empty, good), key=METRICS["nna"].merit) == good == pytest.approx(0.5, abs=0.1)
    assert chamfer(real & False, real).unique().tolist() == [6 * 16**2]
    assert chamfer(real & False, real & False).sum() == 0
