"""The manual's examples run, its links resolve, and its references are complete.

Every Python block and every `siamjax` or example command runs, in page order, in a temporary
directory. To exempt a block, put `<!-- not run: REASON -->` on the line above its opening fence.
"""

import importlib
import itertools
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from absl import flags as absl_flags
from markdown_it import MarkdownIt

import siamjax
from siamjax.cli.main import COMMANDS, main
from siamjax.data.scene import FPS, SHAPE, play_scene
from siamjax.io.video_writer import VideoWriter
from siamjax.training import loop
from siamjax.weights import manifest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("datasets/*.md")])
NANOTRACK_PATH = ROOT.parent / "shared" / "reference" / "nanotrackv3.pth"

MARKDOWN = MarkdownIt("commonmark").enable("table")
RUNNABLE_COMMAND = re.compile(r"siamjax |python (examples/|launch/|benchmarks/make_cells)")
NANOTRACK_ARGUMENT = re.compile(r"nanotrackv3\.pth|[=/]nano\b")
# These flags keep each command short.
EXTRA_FLAGS = {
    "evaluate": ["--slots=4"],
    "bench": ["--frames=3"],
    "train": ["--steps=1", "--batch=4"],
}


class Example(NamedTuple):
    is_python: bool
    text: str
    skip_reason: str | None


def get_page_name(page):
    return str(page.relative_to(ROOT))


def parse_blocks(markdown):
    """Yields the language, content and skip reason of each code block."""
    for previous, token in itertools.pairwise([None, *MARKDOWN.parse(markdown)]):
        if token.type in ("fence", "code_block"):
            comment = previous.content if previous and previous.type == "html_block" else ""
            marker = re.search(r"<!-- not run: (\w.*) -->\s*$", comment)
            yield token.info.strip(), token.content, marker and marker[1]


def split_commands(block):
    """Returns the shell commands in `block`, with continuation lines joined."""
    return [part.strip() for part in re.split(r"\n|&&", block.replace("\\\n", " "))]


def parse_examples(markdown):
    for language, block, skip_reason in parse_blocks(markdown):
        if language == "python":
            yield Example(True, block, skip_reason)
        elif language.lower().startswith("py") or re.search(r"^(from \S+ )?import \w", block, re.M):
            raise ValueError(f"A Python block has language={language!r}; expected 'python'.")
        else:
            for command in filter(RUNNABLE_COMMAND.match, split_commands(block)):
                yield Example(False, command, skip_reason)


def read_examples(page):
    return list(parse_examples(page.read_text("utf-8")))


def write_example_inputs(frame_count, write_clips):
    """Writes the files that the examples refer to into the current directory."""
    with VideoWriter(Path("clip.mp4"), SHAPE, FPS) as writer:
        for frame, _ in play_scene(frame_count):
            writer.write(frame)
    clips = write_clips(Path("clips"), count=2)
    for name in "OTB100", "my-clips", "DIR":
        shutil.copytree(clips, name)
    Path("results/MDNet").mkdir(parents=True)
    for clip in clips.iterdir():
        shutil.copy(clip / "groundtruth_rect.txt", f"results/MDNet/{clip.name}.txt")
    lasot_sequence = Path("LaSOT/cat/cat-2")
    shutil.copytree(clips / "clip0", lasot_sequence / "img")
    (lasot_sequence / "img" / "groundtruth_rect.txt").rename(lasot_sequence / "groundtruth.txt")
    for name in "full_occlusion.txt", "out_of_view.txt":
        np.savetxt(lasot_sequence / name, np.zeros((1, 10)), "%d", ",")
    Path("launch").symlink_to(ROOT / "launch")
    if NANOTRACK_PATH.exists():
        shutil.copy(NANOTRACK_PATH, ".")


def run_command(command, monkeypatch):
    """Runs a shortened `command` in this process, and returns its exit status."""
    program, *arguments = shlex.split(command, comments=True)
    arguments += EXTRA_FLAGS.get(arguments[0], [])
    if "train" in arguments and "--recipe=fine-tune-tiny" not in arguments:
        arguments.append("--small")  # The full recipe would download a pretrained backbone.
    if program == "siamjax":
        return main(arguments)
    monkeypatch.setattr(sys, "argv", arguments)
    try:
        runpy.run_path(ROOT / arguments[0], run_name="__main__")
    except SystemExit as error:
        return error.code or 0
    return 0


def fake_train(recipe, data, work_directory, options):
    """Replaces `loop.train`: reads the training data, and copies a shipped model as the result."""
    recipe.read_corpus(data)
    shutil.copytree(manifest.find_model_directory("siamvit-tiny"), work_directory)


def generate_example_cases():
    for page in PAGES:
        examples = [example for example in read_examples(page) if not example.skip_reason]
        # Each training run compiles for half a minute, so only the README's runs by default.
        is_readme, name = page == ROOT / "README.md", get_page_name(page)
        if examples:
            yield pytest.param(page, is_readme, id=name)
        if not is_readme and any("--workdir" in example.text for example in examples):
            yield pytest.param(page, True, id=f"{name} with training", marks=pytest.mark.slow)


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    tokens = MARKDOWN.parse(page.read_text("utf-8"))
    headings = (b.content for a, b in itertools.pairwise(tokens) if a.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    for token in MARKDOWN.parse(page.read_text("utf-8")):
        for child in token.children or ():
            link = child.attrs.get("href") or child.attrs.get("src")
            if link and not link.startswith("http"):
                yield link


def list_flags(command):
    flags = absl_flags.FlagValues()
    importlib.import_module(f"siamjax.cli.{command}").define_flags(flags)
    return set(flags)


def test_parse_examples_finds_every_block():
    markdown = (
        "- item\n\n  ```python\n  a = 1\n  ```\n\n"
        "<!-- not run: needs a camera -->\n```\nsiamjax track 0 \\\n--select\n```\n\n"
        "<!-- not run: -->\n~~~python\nb = 2\n~~~\n\n"
        "```sh\npip install . && siamjax demo\n```\n"
    )
    assert list(parse_examples(markdown)) == [
        (True, "a = 1\n", None),
        (False, "siamjax track 0  --select", "needs a camera"),
        (True, "b = 2\n", None),
        (False, "siamjax demo", None),
    ]


@pytest.mark.parametrize("markdown", ["```py\na = 1\n```", "```\nimport siamjax\n```"])
def test_parse_examples_rejects_mislabeled_python_block(markdown):
    with pytest.raises(ValueError, match="expected 'python'"):
        list(parse_examples(markdown))


@pytest.mark.parametrize(("page", "run_training"), list(generate_example_cases()))
def test_page_examples_run(page, run_training, write_clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [example for example in read_examples(page) if not example.skip_reason]
    start_frames = re.findall(r"--box=\S+@(\d+)", " ".join(example.text for example in examples))
    write_example_inputs(max(map(int, [2, *start_frames])) + 2, write_clips)
    if not run_training:
        monkeypatch.setattr(loop, "train", fake_train)
    namespace, unavailable = {"siamjax": siamjax}, []
    for is_python, text, _ in examples:
        if NANOTRACK_ARGUMENT.search(text) and not NANOTRACK_PATH.exists():
            unavailable.append(text)
        elif is_python:
            exec(text, namespace)
        else:
            assert run_command(text, monkeypatch) == 0, text
    if unavailable:
        pytest.skip(f"the other examples passed, but {unavailable} require {NANOTRACK_PATH}")


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_skipped_examples_are_well_formed(page):
    for is_python, text, _ in (example for example in read_examples(page) if example.skip_reason):
        if is_python:
            compile(text, page, "exec")
        elif text.startswith("siamjax "):
            # `train` is exempt because its flags depend on the recipe.
            command = text.split()[1]
            unknown_flags = set(re.findall(r" --([\w.]+)", text)) - list_flags(command)
            assert command == "train" or not unknown_flags, text


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_commands_refer_to_existing_scripts(page):
    paths = re.findall(r"(?:python|pytest)[^`\n]* ([\w/]+/\w+\.py)", page.read_text("utf-8"))
    assert [path for path in paths if path[0] != "/" and not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_resolve(page):
    broken_links = []
    for link in list_links(page):
        relative_path, _, anchor = link.partition("#")
        path = page.parent / relative_path if relative_path else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    expected = {get_page_name(page) for page in PAGES} - {"README.md"}
    assert expected - set(list_links(ROOT / "README.md")) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_command_reference_lists_every_flag(command):
    reference = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    section = reference.split(f"\n## {command}\n")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`--.*?) \|", section, re.M))
    assert set(re.findall(r"`--(\w+)", first_cells)) == list_flags(command)


def test_api_reference_is_current():
    script = runpy.run_path(ROOT / "scripts" / "generate_api_reference.py")
    is_current = script["OUTPUT_PATH"].read_text("utf-8") == script["generate_reference"]()
    assert is_current, "Run `python scripts/generate_api_reference.py`."
