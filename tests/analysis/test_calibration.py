import pytest

from pytest_shiftedx.analysis.scores.calibration import calibrate


def test_ece_weighs_each_bins_gap_by_its_count():
    found = calibrate([(0.9, True), (1.0, False), (0.8, True), (0.1, False)])
    assert [(each.bin, each.count) for each in found.bins] == [(0, 1), (4, 3)]
    assert found.ece == pytest.approx((0.1 + 3 * (0.9 - 2 / 3)) / 4)
    assert (found.bin_count, found.coverage, found.source) == (5, 1, "self-reported")


@pytest.mark.parametrize(("confidence", "index"), [(0, 0), (0.2, 1), (0.4, 2), (0.6, 3), (0.8, 4), (1, 4)])
def test_an_edge_belongs_to_the_bin_above(confidence, index):
    assert calibrate([(confidence, True)]).bins[0].bin == index


def test_a_missing_confidence_lowers_coverage_and_leaves_ece():
    found = calibrate([(0.75, True), (None, False), (None, True), (None, True)])
    assert (found.ece, found.coverage) == (0.25, 0.25)


def test_without_any_confidence_there_is_no_calibration():
    assert calibrate([(None, True)]) is None
