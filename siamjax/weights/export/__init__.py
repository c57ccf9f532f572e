"""Exports a model's network as graphs for other runtimes, with the metadata to run them."""

import dataclasses
import importlib
import importlib.util
from pathlib import Path

from siamjax import registry
from siamjax.errors import InputError
from siamjax.nn.backend import portable
from siamjax.tracking import UpdateDynamicTemplate
from siamjax.weights import manifest, store
from siamjax.weights.export import destination, page
from siamjax.weights.export.graphs import make_graphs

__all__ = ["export"]

# Each format is a submodule with `serialize(graph) -> bytes`, and needs this optional package.
_FORMATS = {"onnx": "onnx", "stablehlo": "flatbuffers"}


def export(model: str | Path, out: str | Path, format: str = "onnx") -> list[Path]:
    """Writes a model's graphs, an `export.json` and a `README.md`.

    >>> [path.name for path in export("siamvit-tiny", "tiny-onnx")]
    ['template.onnx', 'search.onnx', 'README.md', 'export.json']

    Args:
      model: a shipped name or a model directory.
      out: the output directory, created if absent. An earlier export in the same format is
        replaced; no other file is.
      format: "onnx" or "stablehlo".

    Returns:
      The files written.

    Raises:
      InputError: for an unknown model or format, a conflicting file, a missing package, or a
        network that ONNX cannot express. No file is changed in that case.
    """
    registry.require_known("format", format, _FORMATS)
    model_directory, output_directory = manifest.find_model_directory(model), Path(out).expanduser()
    if importlib.util.find_spec(_FORMATS[format]) is None:
        raise InputError(
            f"The format {format!r} needs the package {_FORMATS[format]}; expected siamjax "
            "installed with its export extra, as by `pip install '.[export]'` in a clone."
        )
    # This fails before the slow steps; `write_export` checks all files.
    names = [f"template.{format}", f"search.{format}", page.NAME]
    destination.check_destination(output_directory, format, names)

    config, weights = store.read(model_directory)
    serialize = importlib.import_module(f"{__name__}.{format}").serialize
    with portable():
        graphs = make_graphs(config.network, weights["network"], config.framing)
        files = {graph.name: f"{graph.name}.{format}" for graph in graphs}
        contents = {files[graph.name]: serialize(graph) for graph in graphs}
    tracker = registry.serialize_config(config.without(UpdateDynamicTemplate))
    metadata = {
        "format": format,
        "model": model_directory.name,
        "graphs": {g.name: {"file": files[g.name], **g.get_signature()} for g in graphs},
        "framing": tracker["framing"],
        "stride": config.network.stride,
        "decoder": tracker["decoder"],
        "omitted_wrappers": [wrapper["kind"] for wrapper in tracker["wrappers"]],
    }
    if any("mask" in graph.outputs for graph in graphs):
        metadata["mask_zoom"] = config.network.head.mask_zoom
    if "update" in files:
        updaters = (w for w in config.wrappers if isinstance(w, UpdateDynamicTemplate))
        metadata["dynamic_template"] = dataclasses.asdict(next(updaters, UpdateDynamicTemplate()))
    contents[page.NAME] = page.render_page(metadata, manifest.read_card(model_directory)).encode()
    return destination.write_export(output_directory, contents, metadata)
