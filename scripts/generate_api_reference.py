"""Writes docs/api.md from the docstrings of the public names.

python scripts/generate_api_reference.py
"""

import ast
import functools
import importlib
import inspect
import itertools
import re
import textwrap
from pathlib import Path

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "api.md"
# The names to document, by module. None stands for the module's `__all__`.
PUBLIC_NAMES = {
    "siamjax": None,
    "siamjax.opencv": None,
    "siamjax.tracking": None,
    "siamjax.geometry.framing": ["Framing"],
    "siamjax.models": None,
    "siamjax.nn": None,
    "siamjax.registry": ["register"],
    "siamjax.environment": ["configure_jax"],
    "siamjax.evaluation": None,
    "siamjax.data.sequence": ["Sequence", "Dataset"],
    "siamjax.data.scene": ["play_scene"],
    "siamjax.weights.importing": ["import_model"],
    "siamjax.weights.export": ["export"],
    "siamjax.weights.store": ["save", "read"],
}
HEADER = """# API reference

`python scripts/generate_api_reference.py` generates this page from the docstrings. Edit those, not
this file. [Python](python.md) and [Wrappers](wrappers.md) have examples.
"""


@functools.cache
def parse_definitions(module_name: str) -> dict[str, ast.stmt]:
    """Maps each name defined at a module's top level to its syntax tree.

    Signatures come from the source because Flax rewrites them, and their `repr` varies by version.
    """
    tree = ast.parse(inspect.getsource(importlib.import_module(module_name)))
    definitions = ast.FunctionDef, ast.ClassDef, ast.TypeAlias
    return {
        node.name.id if isinstance(node, ast.TypeAlias) else node.name: node
        for node in tree.body
        if isinstance(node, definitions)
    }


def format_declaration(prefix: str, items: list[str], suffix: str = "") -> str:
    """Returns `prefix(items)suffix` in a code block, with one item per line if it is long."""
    text = f"{prefix}({', '.join(items)}){suffix}"
    if len(text) > 100:
        text = "\n".join([f"{prefix}(", *(f"    {item}," for item in items), f"){suffix}"])
    return f"```text\n{text}\n```"


def format_parameter(name: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
    type_name = annotation.value if isinstance(annotation, ast.Constant) else None
    text = f"{name}: {type_name or ast.unparse(annotation)}" if annotation else name
    return f"{text} = {ast.unparse(default)}" if default else text


def format_docstring(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    """Converts a Google-style docstring to Markdown paragraphs."""
    paragraphs = []
    for paragraph in filter(None, (ast.get_docstring(node) or "").split("\n\n")):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:", "Raises:", "Returns:", "Yields:"):
            entries = re.split(r"\n(?=\w[\w, ]*: )", textwrap.dedent(body))
            entries = (" ".join(entry.split()) for entry in entries)
            bullets = (re.sub(r"^(\w+(?:, \w+)*): ", r"`\1`: ", entry) for entry in entries)
            paragraphs += [title, "\n".join(f"- {bullet}" for bullet in bullets)]
        elif paragraph.startswith((">>>", "  ")):
            paragraphs.append(f"```text\n{textwrap.dedent(paragraph)}\n```")
        else:
            paragraphs.append(paragraph)
    return paragraphs


def format_function(node: ast.FunctionDef, name: str) -> list[str]:
    arguments, suffix = node.args, f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return [f"```text\n{name}{suffix}\n```", *format_docstring(node)]
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    items = [
        format_parameter(argument.arg, argument.annotation, default)
        for argument, default in zip(positional, defaults, strict=True)
        if argument.arg not in ("self", "cls")
    ]
    if arguments.vararg or arguments.kwonlyargs:
        items.append(f"*{ast.unparse(arguments.vararg) if arguments.vararg else ''}")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        items.append(format_parameter(argument.arg, argument.annotation, default))
    if arguments.kwarg:
        items.append(f"**{ast.unparse(arguments.kwarg)}")
    suffix = "" if node.name == "__init__" else suffix
    return [format_declaration(name, items, suffix), *format_docstring(node)]


def format_class(node: ast.ClassDef) -> list[str]:
    methods = {child.name: child for child in node.body if isinstance(child, ast.FunctionDef)}
    fields = [
        format_parameter(ast.unparse(child.target), child.annotation, child.value)
        for child in node.body
        if isinstance(child, ast.AnnAssign) and "ClassVar" not in ast.unparse(child.annotation)
    ]
    paragraphs = []
    if "__init__" in methods:
        paragraphs += format_function(methods["__init__"], node.name)
    elif fields:
        paragraphs.append(format_declaration(node.name, fields))
    if node.bases:
        paragraphs.append(f"Extends {', '.join(f'`{ast.unparse(base)}`' for base in node.bases)}.")
    paragraphs += format_docstring(node)
    for name, method in methods.items():
        # An override without a docstring is documented by its base class.
        if (name == "__call__" or not name.startswith("_")) and ast.get_docstring(method):
            paragraphs += format_function(method, f"{node.name}.{name}")
    return paragraphs


def format_definition(module_name: str, name: str) -> list[str]:
    value = getattr(importlib.import_module(module_name), name)
    match node := parse_definitions(value.__module__)[value.__name__]:
        case ast.ClassDef():
            paragraphs = format_class(node)
        case ast.FunctionDef():
            paragraphs = format_function(node, name)
        case _:
            paragraphs = [f"```text\n{ast.unparse(node)}\n```"]
    return [f"### {name}", *paragraphs]


def generate_reference() -> str:
    """Returns the content of docs/api.md."""
    links = (f"- [`{name}`](#{name.replace('.', '')})" for name in PUBLIC_NAMES)
    paragraphs = [HEADER.strip(), "\n".join(links)]
    for module_name, names in PUBLIC_NAMES.items():
        names = names or importlib.import_module(module_name).__all__
        definitions = (format_definition(module_name, name) for name in names)
        paragraphs += [f"## {module_name}", *itertools.chain(*definitions)]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), "utf-8")
