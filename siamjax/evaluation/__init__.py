"""Runs trackers on benchmarks in batches, and scores any tracker's results without JAX.

dataset = read_dataset("OTB100")
report = evaluate(dataset, [siamjax.load("siamvit-tiny")], "runs")
report = score(dataset, {"MDNet": "results/MDNet"}, "report")
print(report.table())
"""

from siamjax.data.layouts import read_dataset
from siamjax.evaluation.evaluator import evaluate
from siamjax.evaluation.report import Report
from siamjax.evaluation.scoring import score

__all__ = ["Report", "evaluate", "read_dataset", "score"]
