"""Compares exported graphs with their networks."""

import json
import re

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

from siamjax.geometry.framing import Framing
from siamjax.models import Network, SiamViT
from siamjax.nn import Prediction, TokenHead, ViT, backend
from siamjax.tracking import BoxRegression, TrackerConfig
from siamjax.training.recipes.survey import SURVEY
from siamjax.training.shrinking import shrink_network
from siamjax.weights import manifest, store
from siamjax.weights.export import stablehlo
from siamjax.weights.export.graphs import make_graphs
from siamjax.weights.export.onnx import serialize

FAST_CASES = {("siamvit-nano", "stablehlo"), ("siamrpn", "onnx")}


@pytest.mark.parametrize(
    ("model", "format"),
    [
        pytest.param(model, format, marks=[] if (model, format) in FAST_CASES else pytest.mark.slow)
        for model in manifest.list_offline_model_names()
        for format in ("onnx", "stablehlo")
    ],
)
def test_export_matches_network_outputs(
    model, format, export_model, run_page_code, render_frames, record_property
):
    config, weights = store.read(manifest.find_model_directory(model))
    sides = config.framing.template_size, config.framing.search_size
    template, search = (
        render_frames([[side / 2 - 11, side / 2 - 20, 28, 40]], size=(side, side))[0][None]
        for side in sides
    )
    target_size = np.float32([[28, 40]]) / sides[0]
    expected = jax.jit(config.network.apply)(weights["network"], template, target_size, search)

    directory = export_model(model, format)
    code = run_page_code(directory)
    embedding = code["run_template"](template=template, target_size=target_size)
    outputs = code["run_search"](search=search, **embedding)
    assert ("boxes" in outputs) == (expected.boxes is not None)
    for name, value in outputs.items():
        expected_value = getattr(expected, "details" if name == "mask" else name)
        record_property(name, float(abs(value - expected_value).max()))
        tolerance = 1e-2 if name == "boxes" else 1e-3
        np.testing.assert_allclose(value, expected_value, 1e-4, tolerance)

    metadata = json.loads((directory / "export.json").read_text())["graphs"]
    for graph, arrays in {"template": embedding, "search": outputs}.items():
        assert metadata[graph]["outputs"] == {
            name: {"shape": list(array.shape), "dtype": array.dtype.name}
            for name, array in arrays.items()
        }


@pytest.mark.parametrize("format", ["onnx", "stablehlo"])
def test_export_matches_dynamic_template_and_mask(format, tmp_path, export_model, run_page_code):
    network = SiamViT(ViT(4, 8, 2, 2), TokenHead(4, 20, mask_cells=2), 3, 5, dynamic_template=True)
    random = np.random.default_rng(0)
    initial, dynamic, search = (
        random.integers(0, 256, (1, side, side, 3), np.uint8) for side in (12, 12, 20)
    )
    initial_size, dynamic_size = np.float32([[[0.6, 0.3]], [[0.2, 0.9]]])
    shapes = jax.eval_shape(network.init, jax.random.key(0), initial, initial_size, search)
    variables = jax.tree.map(lambda leaf: np.float32(random.normal(0, 0.6, leaf.shape)), shapes)
    config = TrackerConfig(network, Framing(12, 20), BoxRegression())
    store.save(tmp_path, config, {"network": variables}, exact=True)

    @jax.jit
    def predict():
        bound = network.bind(variables)
        embedding = bound.embed_templates(initial, initial_size, dynamic, dynamic_size)
        return bound.match(embedding, search)

    code = run_page_code(export_model(tmp_path, format))
    embedding = code["run_template"](template=initial, target_size=initial_size)
    previous = {f"previous_{name}": array for name, array in embedding.items()}
    embedding = code["run_update"](template=dynamic, target_size=dynamic_size, **previous)
    actual, expected = code["run_search"](search=search, **embedding), predict()
    np.testing.assert_allclose(actual["logits"], expected.logits, atol=1e-4)
    np.testing.assert_allclose(actual["mask"], expected.details, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SURVEY if hasattr(SURVEY[name], "tracker")])
def test_serialize_translates_every_survey_network(name):
    network, framing = shrink_network(SURVEY[name].tracker.network), SURVEY[name].tracker.framing
    random = np.random.default_rng(0)
    template, search = (
        random.integers(0, 256, (1, side, side, 3), np.uint8)
        for side in (framing.template_size, framing.search_size)
    )
    arguments = np.float32(template), np.float32([[0.3, 0.5]]), np.float32(search)

    def sample_weight(leaf):
        if leaf.ndim < 2:  # Variances are among these.
            return np.float32(random.uniform(0.5, 1, leaf.shape))
        return np.float32(random.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape))

    variables = jax.tree.map(
        sample_weight, jax.eval_shape(network.init, jax.random.key(0), *arguments)
    )
    for layer, weights in variables["params"].get("head", {}).items():
        if layer.endswith("_out0") and network.head.second != "none":
            weights["kernel"] *= 0.02  # onnxruntime's Sigmoid is coarse near 1e-6.
    expected = jax.jit(network.apply)(variables, *arguments)
    arrays = {"template": template, "target_size": arguments[1], "search": search}
    with backend.portable():
        for graph in make_graphs(network, variables, framing):
            session, names = onnxruntime.InferenceSession(serialize(graph)), list(graph.outputs)
            outputs = session.run(names, {name: arrays[name] for name in graph.inputs})
            arrays |= zip(names, outputs, strict=True)
    for output in names:
        actual, expected_value = arrays[output], np.asarray(getattr(expected, output))
        np.testing.assert_allclose(actual, expected_value, 0, 1e-3 * abs(expected_value).max())


def test_export_uses_standard_convolutions(export_model):
    model = onnx.load(export_model("siamrpn") / "search.onnx")
    onnx.checker.check_model(model, full_check=True)
    operators = [node.op_type for node in model.graph.node]
    # Five layers of AlexNet, and three in each of two branches.
    assert (operators.count("Conv"), operators.count("MatMul")) == (11, 0)


def test_portable_restores_backend_after_exception():
    before = backend.on_cpu()
    with pytest.raises(KeyError), backend.portable():
        assert not backend.on_cpu()
        raise KeyError
    assert backend.on_cpu() == before


class Nested(Network):
    """Its embedding has over ten leaves, in nested containers, and it ignores `target_size`."""

    def embed(self, template, target_size, train=False):
        return {"b": [template.mean() * i for i in range(11)], "a": (None, template[:, 0, 1])}

    def match(self, embedding, search, train=False):
        return Prediction(
            search * embedding["b"][2] + embedding["a"][1], None, search, details=search
        )


def test_make_graphs_flattens_nested_embedding():
    graphs = make_graphs(Nested(), {}, Framing(2, 3))
    embed, match = (jax.export.deserialize(bytearray(stablehlo.serialize(g))) for g in graphs)
    template = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3)
    embedding = embed.call(template=template, target_size=np.ones((1, 2), np.float32))
    outputs = match.call(search=np.full((1, 3, 3, 3), 200, np.uint8), **embedding)
    assert set(outputs) == {"logits"}
    np.testing.assert_allclose(outputs["logits"][0, 0, 0], 200 * 5.5 * 2 + np.arange(3, 6), 1e-6)

    # The README documents these platforms and this argument order for the bytecode.
    assert embed.platforms == ("cpu", "cuda", "tpu")
    (arguments,) = re.findall(r"func public @main\((.*) ->", embed.mlir_module())
    assert re.findall(r"tensor<(\w+)>", arguments) == ["i32", "1x2xf32", "1x2x2x3xui8"]
    assert list(graphs[0].get_signature()["inputs"]) == ["target_size", "template"]
