"""Checks each shipped model's card against its files and its evaluation.

evaluations.json records each model's figures on otb-dev, with a digest of the weights and
configuration that produced them. After changing either, run

    pytest -m slow -s tests/weights/test_cards.py -k MODEL

and copy the printed record there, and its figures to the card.
"""

import hashlib
import json
from pathlib import Path

import pytest
from flax import traverse_util

from siamjax.cli.main import main
from siamjax.weights import manifest, store

EVALUATIONS = json.loads(Path(__file__).with_name("evaluations.json").read_text())
METRICS = ("auc", "precision")

pytestmark = pytest.mark.parametrize("name", manifest.list_model_names())


def compute_model_digest(name):
    stored = manifest.read_manifest(manifest.find_model_directory(name))
    identity = json.dumps([stored["weights"], stored["tracker"]], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def get_card_metrics(name):
    return {key: value for key, value in manifest.read_card(name).items() if key in METRICS}


def test_card_matches_stored_weights(name):
    directory, card = manifest.find_model_directory(name), manifest.read_card(name)
    arrays = traverse_util.flatten_dict(store.read_unmerged(directory)[1], sep="/")
    sizes = {path: array.size for path, array in arrays.items() if not path.endswith("lora_b")}
    for path in (path for path in arrays if path.endswith("lora_a")):  # It counts as its kernel.
        sizes[path] = len(arrays[path]) * arrays[path.replace("lora_a", "lora_b")].shape[1]
    assert card["parameters"] == sum(sizes.values())
    items = manifest.read_manifest(directory)["weights"]
    paths = [path for item in items for path in (directory / item).rglob("*") if path.is_file()]
    byte_count = sum(path.stat().st_size for path in paths)
    assert card["megabytes"] == pytest.approx(byte_count / 1e6, abs=0.1)
    assert card["cpu_fps"] > 0
    assert "non-commercial" in card["licence"]


def test_card_matches_recorded_evaluation(name):
    assert {"digest": compute_model_digest(name), **get_card_metrics(name)} == EVALUATIONS[name]


@pytest.mark.slow
def test_card_matches_new_evaluation(name, shared_directory, tmp_path):
    dataset = shared_directory / "data" / "otb-dev"
    assert main(["evaluate", str(dataset), f"--model={name}", f"--out={tmp_path}"]) == 0
    report = json.loads((tmp_path / "report.json").read_text())["trackers"][name]
    measured = {key: round(report[key], 3) for key in METRICS}
    print(json.dumps({name: {"digest": compute_model_digest(name), **measured}}))
    for key, expected in get_card_metrics(name).items():
        assert measured[key] == pytest.approx(expected, abs=0.02)
