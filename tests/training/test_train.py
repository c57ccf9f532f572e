"""End-to-end tests of `siamjax train`."""

import dataclasses
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest

import siamjax
from siamjax.cli.main import main
from siamjax.data.sampling.pool import Pool
from siamjax.nn.backend import compiler_options
from siamjax.training.learners.supervised import Supervised
from siamjax.training.recipes.catalog import RECIPES
from siamjax.training.recipes.survey import SURVEY
from siamjax.weights import manifest, store

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"

# A run that is quick to compile, has batch statistics, and crosses several refills.
QUICK_FLAGS = [
    "--recipe=siamfc-paper",
    "--small",
    "--steps=24",
    "--checkpoint_every=4",
    "--precision=float32",
    "--optimizer.learning_rate=0.1",
]


@pytest.fixture(scope="module")
def data(write_clips, tmp_path_factory):
    return f"--data={write_clips(tmp_path_factory.mktemp('clips'), length=12)}"


def start_training(*flags, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, str(LAUNCH_DIRECTORY / "train.py"), *flags]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def wait_for_success(process):
    output = process.communicate(timeout=600)[1]
    assert process.returncode == 0, output
    return output


def kill_after_checkpoint(process, directory, step):
    while process.poll() is None and not (directory / "checkpoints" / str(step)).exists():
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL


def read_weights(directory):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(store.read(directory)[1])])


@pytest.fixture(scope="module")
def reference_run(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    wait_for_success(start_training(*QUICK_FLAGS, data, f"--workdir={directory}"))
    return directory


def test_train_resumes_exactly_after_sigkill(data, reference_run, tmp_path):
    command = [*QUICK_FLAGS, data, f"--workdir={tmp_path}"]
    for step in (4, 12):
        kill_after_checkpoint(start_training(*command), tmp_path, step)
    assert "Resuming" in wait_for_success(start_training(*command))
    np.testing.assert_array_equal(read_weights(tmp_path), read_weights(reference_run))


def assert_weights_close(directory, reference_run):
    np.testing.assert_allclose(
        read_weights(directory), read_weights(reference_run), rtol=0.01, atol=2e-3
    )


def test_train_resumes_four_devices_on_one(data, reference_run, tmp_path):
    command = [*QUICK_FLAGS, data, f"--workdir={tmp_path}"]
    kill_after_checkpoint(start_training(*command, devices=4), tmp_path, 12)
    assert "Resuming" in wait_for_success(start_training(*command))
    assert_weights_close(tmp_path, reference_run)


@pytest.mark.slow
def test_train_on_two_processes_matches_one(data, reference_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*QUICK_FLAGS, data, f"--workdir={tmp_path}", f"--coordinator=127.0.0.1:{port}"]
    processes = [
        start_training(*command, "--processes=2", f"--process={index}") for index in range(2)
    ]
    try:
        for process in processes:
            wait_for_success(process)
    finally:
        for process in processes:
            process.kill()
    assert_weights_close(tmp_path, reference_run)


def test_train_writes_model_and_logs(reference_run, render_frames, run_tracker):
    boxes, _, _ = run_tracker(
        siamjax.load(reference_run),
        render_frames([[90, 100, 36, 50], [96, 98, 36, 50]]),
        [90, 100, 36, 50],
    )
    assert np.isfinite(boxes).all()
    assert manifest.read_card(reference_run)["summary"] == "Trained for 24 of 24 steps of 4."
    assert b"loss" in next((reference_run / "logs").glob("events.out.tfevents.*")).read_bytes()


def test_train_resumes_supervised_format_1(data, reference_run, tmp_path):
    # Version 0.1.0 wrote this one with the same command, up to its checkpoint at step 20.
    directory = shutil.copytree(
        Path(__file__).with_name("format-1") / "supervised", tmp_path / "run"
    )
    assert siamjax.load(directory).config == siamjax.load(reference_run).config
    assert main(["train", *QUICK_FLAGS, data, f"--workdir={directory}"]) == 0
    assert_weights_close(directory, reference_run)


def test_train_rejects_other_workdir(data, reference_run, write_clips, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in reference_run.rglob("*")}
    assert main(["train", *QUICK_FLAGS, "--seed=1", data, f"--workdir={reference_run}"]) == 2
    assert "whose seed is 0, not 1" in capsys.readouterr().err
    other = write_clips(tmp_path / "other", count=2)
    assert main(["train", *QUICK_FLAGS, f"--data={other}", f"--workdir={reference_run}"]) == 2
    assert "whose data is" in capsys.readouterr().err
    assert main(["train", *QUICK_FLAGS, data, f"--workdir={other}"]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in reference_run.rglob("*")}


def test_train_keeps_finite_checkpoint_on_divergence(data, tmp_path, capsys):
    unstable = [
        "--optimizer.learning_rate=1e4",
        "--optimizer.weight_decay=1",
        "--checkpoint_every=1",
    ]
    assert main(["train", *QUICK_FLAGS, *unstable, data, f"--workdir={tmp_path}"]) == 2
    assert "not finite" in capsys.readouterr().err
    assert any(path.name.isdecimal() for path in (tmp_path / "checkpoints").iterdir())
    assert np.isfinite(read_weights(tmp_path)).all()


def test_freeze_updates_only_other_parameters(data, reference_run, tmp_path, capsys):
    flags = ["--recipe=siamfc-attention", "--small", f"--init={reference_run}", "--accumulate=2"]
    validate = data.replace("--data", "--validate"), "--checkpoint_every=4"
    assert main(["train", *flags, *validate, data, f"--workdir={tmp_path}"]) == 0
    assert "Validation at step 4: auc 0." in capsys.readouterr().err
    before, after = (store.read(directory)[1]["network"] for directory in (reference_run, tmp_path))
    for collection in ("params", "batch_stats"):
        pair = before[collection]["backbone"], after[collection]["backbone"]
        jax.tree.map(np.testing.assert_array_equal, *pair)
    assert np.abs(after["params"]["matcher"]["positions"]["out"]["kernel"]).max() > 0


@pytest.mark.slow
def test_default_accumulation_bounds_step_memory():
    recipe = dataclasses.replace(RECIPES["siamvit-tiny"], pretrained="", precision="float32")
    learner, pool = recipe.build_learner(), jax.eval_shape(lambda: Pool.empty(recipe.pool))
    step = jax.jit(learner.step, donate_argnums=1, compiler_options=compiler_options())
    compiled = step.lower(learner.constants, learner.state, pool, jax.random.key(0)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3e9


def list_supervised_recipes():
    for name, recipe in RECIPES.items():
        if isinstance(recipe, Supervised) and name not in (*SURVEY, "mask-head"):
            quick = name == "siamvit-tiny"
            yield pytest.param(name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("name", list(list_supervised_recipes()))
def test_small_recipe_reduces_loss(name, data, tmp_path, capsys):
    flags = [
        f"--flagfile={LAUNCH_DIRECTORY / name}.flags",
        "--small",
        "--steps=40",
        "--checkpoint_every=40",
    ]
    faster = ["--optimizer.method=adamw", "--optimizer.learning_rate=1e-3", "--freeze="]
    assert main(["train", *flags, *faster, data, f"--workdir={tmp_path}"]) == 0
    output = [line for line in capsys.readouterr().err.splitlines() if "Step" in line]
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in output]
    assert np.mean(losses[-3:]) < 0.95 * losses[0], output


def test_flags_set_nested_fields(reference_run):
    run = json.loads((reference_run / "run.json").read_text())
    assert (run["format"], run["recipe"]["optimizer"]["learning_rate"]) == (2, 0.1)


@pytest.mark.parametrize(
    "path", sorted(LAUNCH_DIRECTORY.rglob("*.flags")), ids=lambda path: path.stem
)
def test_flag_file_parses(path, capsys):
    main(["train", f"--flagfile={path}"])
    assert "There is no --data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recipe=siamvit-tinny"], "did you mean 'siamvit-tiny'"),
        ([*QUICK_FLAGS, "--optimizer.learning_rat=1"], "did you mean '--optimizer.learning_rate'"),
        ([*QUICK_FLAGS, "--steps=0"], "steps=0; expected at least 1"),
        ([*QUICK_FLAGS, "--accumulate=3"], "a divisor of batch=4"),
        ([*QUICK_FLAGS, "--freeze=neck"], "freeze='neck' matches no parameter"),
        ([*QUICK_FLAGS, "--init=siamvit-tiny"], "shares no layer"),
        ([*QUICK_FLAGS, "--pairs.negatives=5"], "negatives=5"),
        ([*QUICK_FLAGS, "--adapter_rank=4"], "without dense layers"),
        ([*QUICK_FLAGS, "--center_fraction=0.5"], "except for a SiamViT"),
        (["--recipe=fine-tune-tiny", "--init=siamfc"], "'siamfc' is not a SiamViT"),
        ([*QUICK_FLAGS, "--processes=2"], "HOST:PORT"),
        (["--recipe=mix", "--matcher=depthwize"], "did you mean 'depthwise'"),
        (["--recipe=siamvit-tiny", "--matcher=acm"], "matches inside its backbone"),
        (["--recipe=siamrpn", "--head=score"], "got 512 channels"),
        (["--recipe=siamban", "--backbone=alexnet"], "have strides [8]; expected the last 3"),
        (["--recipe=siamrpn", "--tracker.framing.template_size=63"], "63 pixels"),
        (
            ["--recipe=siamrpn", "--matcher=cross-attention", "--tracker.network.matcher.heads=7"],
            "cross-attention, anchor-head, anchor-loss are incompatible",
        ),
    ],
)
def test_train_rejects_invalid_flags(flags, message, data, tmp_path, capsys):
    assert main(["train", *flags, data, f"--workdir={tmp_path / 'run'}"]) == 2
    output = capsys.readouterr().err
    assert message in output and output.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_sheet_draws_boxes(data, tmp_path):
    assert main(["train", *QUICK_FLAGS, data, f"--sheet={tmp_path / 'pairs.png'}"]) == 0
    assert (cv2.imread(str(tmp_path / "pairs.png")) == (0, 255, 0)).all(-1).sum() > 36 * 300
    assert main(["train", *QUICK_FLAGS, data, f"--sheet={tmp_path / 'pairs.png'}"]) == 2
