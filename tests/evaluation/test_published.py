"""Published results, scored from their authors' files."""

import numpy as np
import pytest

from siamjax.evaluation import read_dataset, score


def score_results(benchmark_directory, ground_truth, results, **options):
    dataset = read_dataset(benchmark_directory / "truth" / ground_truth)
    report = score(dataset, [benchmark_directory / "results" / results], **options)
    assert not report.problems
    return report.summary["trackers"]


def test_score_matches_published_otb100_results(benchmark_directory):
    trackers = score_results(benchmark_directory, "otb", "otb")
    assert list(trackers) == ["SiamRPN++", "MDNet", "SiamRPN", "SiamFC-3s"]
    actual = [(tracker["auc"], tracker["precision"]) for tracker in trackers.values()]
    published = [(0.696, 0.905), (0.678, 0.909), (0.632, 0.850), (0.582, 0.770)]
    np.testing.assert_allclose(actual, published, atol=0.001)
    assert len(trackers["MDNet"]["attributes"]) == 11


def test_score_uses_official_lasot_rule_by_default(benchmark_directory):
    (tracker,) = score_results(benchmark_directory, "lasot_toolkit_annos", "lasot/DiMP50").values()
    assert tracker["auc"] == pytest.approx(0.528, abs=5e-4)


# The expected values below are what each toolkit's own code computes from the same files.
@pytest.mark.parametrize(
    ("ground_truth", "results", "auc", "precision"),
    [
        ("dtb70", "NanoTrackV3/DTB70", 0.62867693, 0.81326445),
        ("otb", "otb/SiamRPN", 0.62918695, 0.84681789),
        ("lasot_toolkit_annos", "lasot/DiMP50", 0.52752479, 0.54375660),
    ],
)
def test_score_matches_pysot_one_pass(benchmark_directory, ground_truth, results, auc, precision):
    (tracker,) = score_results(benchmark_directory, ground_truth, results, mode="pysot").values()
    assert (tracker["auc"], tracker["precision"]) == pytest.approx((auc, precision), abs=1e-8)


@pytest.mark.parametrize(
    ("year", "mode", "eao", "accuracy"),
    [
        (2018, "pysot", 0.449095, 0.565052),
        (2019, "pysot", 0.295551, 0.562415),
        (2018, "vot", 0.453479, 0.571442),
    ],
)
def test_score_matches_toolkits_on_vot_reset(benchmark_directory, year, mode, eao, accuracy):
    (tracker,) = score_results(
        benchmark_directory, f"vot{year}_json", f"NanoTrackV3/VOT{year}", mode=mode
    ).values()
    assert (tracker["eao"], tracker["accuracy"]) == pytest.approx((eao, accuracy), abs=1e-5)


@pytest.mark.parametrize(
    ("directory", "split", "count", "frames"),
    [
        ("tcolor128", "tcolor128", 129, 55_346),
        ("uav123", "uav123", 123, 112_578),
        ("vot2016", "vot2016", 60, 21_455),
        ("vot_native_sample", "vot2018", 8, 3053),
        ("vot_masks_anchors", "vot2020", 4, 702),
        ("got10k", "got10k-val", 1, 271),
    ],
)
def test_read_dataset_identifies_real_annotations(
    benchmark_directory, directory, split, count, frames
):
    dataset = read_dataset(benchmark_directory / "truth" / directory)
    assert (dataset.split.name, len(dataset.sequences)) == (split, count)
    assert sum(map(len, dataset.sequences)) == frames
