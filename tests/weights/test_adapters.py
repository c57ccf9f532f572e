"""Tests of adapter storage and of the backbone's download, against a local mock of the hub."""

import dataclasses
import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from siamjax import InputError
from siamjax.training.recipes.catalog import RECIPES
from siamjax.weights import adapters, manifest, store

CONFIG = RECIPES["siamvit-tiny"].tracker
FC1_WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
BACKBONE_BYTES = safetensors.numpy.save(
    {
        "embeddings.position_embeddings": np.zeros((1, 5, 2), np.float32),
        "embeddings.patch_embeddings.projection.weight": np.ones((2, 3, 1, 1), np.float32),
        "embeddings.patch_embeddings.projection.bias": np.ones(2, np.float32),
        "encoder.layer.0.mlp.fc1.weight": FC1_WEIGHT,
        "encoder.layer.0.mlp.fc1.bias": np.ones(3, np.float32),
    }
)
BACKBONE = adapters.PinnedBackbone(
    "test/backbone", "a" * 40, hashlib.sha256(BACKBONE_BYTES).hexdigest()
)
LAYER = {
    "lora_a": np.float32([[1], [2]]),
    "lora_b": np.float32([[10, 20, 30]]),
    "bias": np.float32([7, 8, 9]),
}
WEIGHTS = {"network": {"params": {"backbone": {"block0": {"fc1": LAYER}}}}}


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """Serves BACKBONE to huggingface_hub, whose cache is empty. Yields the requests' methods."""
    methods = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            methods.append(self.command)
            exists = self.path == f"/test/backbone/resolve/{BACKBONE.revision}/model.safetensors"
            self.send_response(200 if exists else 404)
            self.send_header("X-Repo-Commit", BACKBONE.revision)
            self.send_header("ETag", BACKBONE.sha256)
            self.send_header("Content-Length", str(len(BACKBONE_BYTES)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(BACKBONE_BYTES)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield methods
        server.shutdown()


@pytest.fixture
def model_directory(tmp_path, hub_requests):
    store.save(tmp_path / "model", CONFIG, WEIGHTS, backbone=BACKBONE)
    return tmp_path / "model"


def test_read_adds_adapter_to_pretrained_kernel(model_directory):
    params = store.read(model_directory)[1]["network"]["params"]
    assert set(params["backbone"]) == {"block0"}
    layer = params["backbone"]["block0"]["fc1"]
    actual = {name: array.tolist() for name, array in layer.items()}
    assert actual == {"kernel": [[10, 22, 34], [21, 43, 65]], "bias": [7, 8, 9]}


def test_read_downloads_once(model_directory, hub_requests):
    assert store.read_unmerged(model_directory)[2] == BACKBONE
    assert hub_requests == []
    store.read(model_directory)
    assert "GET" in hub_requests
    hub_requests.clear()
    store.read(model_directory)
    assert hub_requests == []


def test_read_downloads_with_timeout_beyond_socket_limit(
    model_directory, hub_requests, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    store.read(model_directory)
    assert "GET" in hub_requests


def test_read_explains_offline_use(model_directory, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"hf download test/backbone .*copied to .*cache"):
        store.read(model_directory)


def test_read_rejects_changed_backbone_until_it_is_deleted(model_directory, tmp_path):
    store.read(model_directory)
    path = next(tmp_path.glob("cache/*/snapshots/*/model.safetensors")).resolve()
    path.write_bytes(BACKBONE_BYTES[:-1] + b"\0")
    with pytest.raises(InputError, match=f"expected {BACKBONE.sha256}") as caught:
        store.read(model_directory)
    assert str(path) in str(caught.value)
    path.unlink()
    assert store.read(model_directory)[0] == CONFIG


def test_read_accepts_backbone_directory(tmp_path, hub_requests):
    (tmp_path / "model.safetensors").write_bytes(BACKBONE_BYTES)
    backbone = dataclasses.replace(BACKBONE, repository=str(tmp_path))
    store.save(tmp_path / "model", CONFIG, WEIGHTS, backbone=backbone)
    assert store.read(tmp_path / "model")[0] == CONFIG
    assert hub_requests == []


@pytest.mark.parametrize("backbone", [None, "test/backbone", {"repository": "test/backbone"}])
def test_read_rejects_adapters_without_pinned_backbone(model_directory, backbone):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"backbone": backbone}))
    with pytest.raises(InputError, match="expected a backbone with a repository"):
        store.read(model_directory)


@pytest.mark.parametrize("pretrained", [{}, {"fc1": {"kernel": FC1_WEIGHT}}])
def test_merge_adapters_rejects_other_architecture(pretrained):
    with pytest.raises(InputError, match=r"adapter fc1; expected a kernel of shape \(2, 3\)"):
        adapters.merge_adapters({"fc1": LAYER}, pretrained)


def test_list_offline_model_names_excludes_adapters(model_directory, tmp_path, monkeypatch):
    store.save(tmp_path / "complete", CONFIG, {"network": {"bias": np.ones(2)}})
    monkeypatch.setattr(manifest, "SHIPPED", tmp_path)
    assert manifest.list_model_names() == ["complete", "model"]
    assert manifest.list_offline_model_names() == ["complete"]


@pytest.mark.slow
def test_dinov2_base_matches_pinned_digest():
    blocks = adapters.DINOV2_BASE.read_variables()["params"]["backbone"]
    assert blocks["block11"]["qkv"]["kernel"].shape == (768, 2304)
