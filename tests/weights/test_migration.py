"""Tests of the migration from format 1. format1/COMMIT holds the manifests that COMMIT shipped."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from siamjax import nn, registry, tracking
from siamjax.geometry.framing import Framing
from siamjax.models import Siamese, SiamViT
from siamjax.weights import manifest, store
from siamjax.weights.migration import migrate_config

FIXTURES = sorted(Path(__file__).with_name("format1").glob("*/*.json"))
FREEZE = tracking.FreezeStaticBox(static_threshold=4.0)

# By size: the backbone, and the template's and the search crop's side in tokens.
VITS = {
    "nano": (nn.ViT(16, 192, 4, 3, trim_after=1), 4, 8),
    "tiny": (nn.ViT(16, 192, 6, 3, trim_after=2), 5, 10),
    "small": (nn.ViT(14, 384, 12, 6, layer_scale=True, drop_path=0.1), 7, 14),
}


def make_siamvit_config(size, commit):
    backbone, template_cells, search_cells = VITS[size]
    patch, is_nano = backbone.patch, size == "nano"
    head = nn.TokenHead(patch, patch * search_cells)
    decoder = tracking.BoxRegression(
        window_influence=0.45,
        size_rate=1.0,
        visible_threshold=0.2,
        min_size=2.0,
        change_penalty=0.0,
        size_power=2.0,
        window_margin=1 if size == "small" else 2,
    )
    wrappers = [
        tracking.SearchTiles(
            follow_threshold=0.1,
            resume_threshold=0.35,
            inspect_threshold=0.3,
            accept_threshold=0.6,
            max_search_count=1 if is_nano and commit == "bfc52c8" else 3,
        ),
        tracking.SuppressDistractors(distractor_threshold=0.4, match_threshold=0.8),
        FREEZE,
    ]
    if commit == "bfc52c8":
        if size == "tiny":
            wrappers += [
                tracking.UpdateTemplate(
                    update_rate=0.02,
                    initial_template_weight=0.6,
                    update_every=5.0,
                    require_confidence=True,
                )
            ]
        wrappers += [
            tracking.SkipInference(
                max_skipped_frames={"nano": 5.0, "tiny": 3.0, "small": 2.0}[size],
                skip_similarity_threshold=0.85 if is_nano else 0.9,
                scale_change_threshold=0.04,
                alignment_threshold=0.7,
                agreement_threshold=0.7,
                skip_score_threshold=0.3 if is_nano else 0.4,
                search_offset=0.5 / search_cells,
            ),
            tracking.CascadeSearch(
                center_fraction=0.75 if is_nano else 0.6,
                retry_threshold=0.3 if is_nano else 0.5,
                recent_score_scale=0.85,
            ),
        ]
    framing = Framing(patch * template_cells, patch * search_cells, "area", 5.0)
    network = SiamViT(backbone, head, template_cells, search_cells)
    return tracking.TrackerConfig(network, framing, decoder, tuple(wrappers))


def make_siamfc_config(name, commit):
    has_attention = name == "siamfc-attention"
    matcher = nn.AttendedCorrelation() if has_attention else nn.PlainCorrelation()
    network = Siamese(nn.AlexNet(), matcher, nn.ScoreHead(calibrate=has_attention))
    decoder = tracking.ScalePyramid(
        visible_threshold=0.3 if has_attention else 0.6,
        last_branch=1.0 if has_attention else 0.5,
        score_midpoint=5.0,
        scale_cells=3 if commit == "bfc52c8" and not has_attention else 0,
    )
    wrappers = (FREEZE,)
    if name == "siamfc-policy":
        wrappers = (
            tracking.SelectAction(selector=tracking.LearnedSelector(nn.Policy())),
            FREEZE,
            tracking.Redetect(particles=768, survivors=5, accept_margin=0.7),
            tracking.UpdateTemplate(
                update_rate=0.01, initial_template_weight=0.5, update_every=3.0
            ),
        )
    return tracking.TrackerConfig(network, Framing(127, 255, "padded", 5.0), decoder, wrappers)


def make_siamrpn_config(name):
    backbone = nn.AlexNet(groups=1, final_norm=True, epsilon=1e-5)
    network = Siamese(backbone, nn.DepthwiseCorrelation(), nn.AnchorHead())
    decoder = tracking.BoxRegression(
        window_influence=0.4, size_rate=0.3, visible_threshold=0.6, change_penalty=0.16
    )
    actor = (
        (tracking.PreLocate(nn.MatchingActor(), action_scale=1.0),) if name == "acsiamrpn" else ()
    )
    return tracking.TrackerConfig(
        network, Framing(127, 287, "padded", 5.0), decoder, (FREEZE, *actor)
    )


def make_expected_config(name, commit):
    if name.startswith("siamvit-"):
        return make_siamvit_config(name.removeprefix("siamvit-"), commit)
    return make_siamfc_config(name, commit) if "siamfc" in name else make_siamrpn_config(name)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_read_migrates_released_manifest(path, tmp_path):
    # Generated weights keep this test independent of the shipped ones.
    digest = store.write_weights(tmp_path / "weights", {"network": {"bias": np.ones(2)}})
    text = json.dumps(json.loads(path.read_text()) | {"weights": {"weights": digest}})
    (tmp_path / "model.json").write_text(text)
    config, weights = store.read(tmp_path)
    assert config == make_expected_config(path.stem, path.parent.name)
    assert weights["network"]["bias"].tolist() == [1, 1]
    assert (tmp_path / "model.json").read_text() == text


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (
            {"kind": "correlation-filter", "regularisation": 2.0},
            nn.CorrelationFilter(regularization=2.0),
        ),
        (
            {"kind": "rerank-distractors", "distractor_above": 0.7},
            tracking.RerankDistractors(proposal_threshold=0.7),
        ),
        (
            {
                "kind": "threshold-judge",
                "measure": "peak",
                "update_above": 9.0,
                "redetect_below": 2.0,
            },
            tracking.ThresholdSelector("peak", update_threshold=9.0, redetect_threshold=2.0),
        ),
        (
            {"kind": "mask-regression", "visible_above": 0.1, "mask_above": 0.9},
            tracking.MaskRegression(visible_threshold=0.1, mask_threshold=0.9),
        ),
    ],
)
def test_migrate_config_renames_fields_of_unshipped_kinds(stored, expected):
    assert registry.deserialize_config(migrate_config(stored)) == expected


def test_migrate_config_preserves_third_party_kind_and_argument():
    stored = {
        "kind": "mine",
        "still_below": "glide",
        "inner": [{"kind": "hold-still", "still_below": 2}],
    }
    original = copy.deepcopy(stored)
    inner = [{"kind": "freeze-static-box", "static_threshold": 2}]
    assert migrate_config(stored) == {"kind": "mine", "still_below": "glide", "inner": inner}
    assert stored == original


def test_read_card_does_not_import_jax(tmp_path):
    (tmp_path / "model.json").write_bytes(FIXTURES[0].read_bytes())
    code = (
        "import sys; from siamjax.weights.manifest import read_card\n"
        "read_card(sys.argv[1]); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.parametrize("name", manifest.list_model_names())
def test_shipped_manifest_has_current_format(name):
    path = manifest.find_model_directory(name) / "model.json"
    assert json.loads(path.read_text())["format"] == manifest.FORMAT
