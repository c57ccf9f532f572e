"""The import graph follows the layer order and has no cycle; readers and scoring import no JAX."""

import ast
import graphlib
import importlib.util
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import siamjax

ROOT = Path(__file__).parents[1]
# For each package, its children in order. A child imports only from itself and earlier children.
LAYER_ORDER = {
    "siamjax": [
        *("errors", "environment", "registry", "geometry", "io", "annotations", "analysis"),
        *("nn", "models", "tracking", "data", "weights", "opencv", "evaluation", "training"),
        *("cli", "__main__"),
    ],
    "siamjax.tracking": [
        *("state", "pipeline", "decoders", "ops", "wrappers", "runtime", "stream", "tracker"),
    ],
}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("siamjax/**/*.py")
}


def find_imports(source, package):
    """Returns the siamjax modules that `source` imports, in functions and for type checking too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "siamjax":
            names.append(ast.unparse(node))
    lazy_modules = {f"siamjax.{name}": module for name, module in siamjax._LAZY_MODULES.items()}
    names = [lazy_modules.get(name, name) for name in names]
    modules = {name if name in MODULE_PATHS else name.rpartition(".")[0] for name in names}
    return modules & MODULE_PATHS.keys()


def get_child_name(module, package):
    """Returns the child of `package` that contains `module`, or None if there is none."""
    if module.startswith(f"{package}."):
        return module.removeprefix(f"{package}.").split(".")[0]
    return None


@pytest.fixture(scope="module")
def import_graph():
    return {
        module: find_imports(path.read_bytes(), ".".join(path.parent.relative_to(ROOT).parts))
        - {module}
        for module, path in MODULE_PATHS.items()
    }


def find_sibling_imports(import_graph, package):
    """Yields (importer, imported, their two children) for imports between children of `package`."""
    for importer, imports in import_graph.items():
        for imported in imports:
            children = get_child_name(importer, package), get_child_name(imported, package)
            if all(children) and children[0] != children[1]:
                yield importer, imported, children


def test_find_imports_detects_every_import_form():
    source = (
        "import numpy, siamjax.nn.layers\n"
        "from siamjax import models\n"
        "from ..cli import main\n"
        "def f():\n    from siamjax.training.loop import train\n    siamjax.load('x')"
    )
    expected = {"nn.layers", "models", "cli.main", "training.loop", "weights.loading"}
    assert find_imports(source, "siamjax.data") == {f"siamjax.{name}" for name in expected}


@pytest.mark.parametrize("package", LAYER_ORDER)
def test_layer_order_lists_every_module(package):
    children = {get_child_name(module, package) for module in MODULE_PATHS} - {None}
    assert children == set(LAYER_ORDER[package])


@pytest.mark.parametrize("package", LAYER_ORDER)
def test_imports_follow_layer_order(package, import_graph):
    order = LAYER_ORDER[package]
    violations = [
        f"{importer} imports {imported}"
        for importer, imported, children in find_sibling_imports(import_graph, package)
        if order.index(children[0]) < order.index(children[1])
    ]
    assert violations == []


def test_wrappers_do_not_import_each_other(import_graph):
    assert list(find_sibling_imports(import_graph, "siamjax.tracking.wrappers")) == []


def test_import_graph_has_no_cycle(import_graph):
    # `static_order` raises CycleError, which lists the modules of a cycle.
    assert set(graphlib.TopologicalSorter(import_graph).static_order()) == set(MODULE_PATHS)


@pytest.mark.parametrize(
    "prefixes",
    [
        ["io", "annotations", "analysis"],
        ["data.sequence", "data.frame_sources", "data.regions", "data.layouts", "data.splits"],
        ["evaluation.scoring", "evaluation.protocols", "evaluation.metrics", "evaluation.report"],
    ],
    ids=["io", "dataset readers", "scoring"],
)
def test_modules_import_no_jax(prefixes):
    groups = [
        [module for module in MODULE_PATHS if f"{module}.".startswith(f"siamjax.{prefix}.")]
        for prefix in prefixes
    ]
    assert all(groups)
    # A None entry makes the import fail, so the traceback shows which module imports JAX.
    program = f"import sys; sys.modules['jax'] = None; import {', '.join(itertools.chain(*groups))}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
