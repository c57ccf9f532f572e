"""Work directories of format 1 load, track and resume, for each learner that extends a model.

Each was saved at step 2 of 4, by version 0.1.0 (policy-gradient) or 0.3.0. NAME.json holds its
flags and what that version computed: a tracked box, and the 1-D parameters after step 4.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import siamjax
from siamjax.cli.main import main
from siamjax.weights import store

FIXTURES = Path(__file__).with_name("format-1")
NAMES = "actor-critic", "policy-gradient", "refiner", "update-learning"


def read_vectors(directory, item):
    leaves = jax.tree.leaves(store.read(directory)[1][item]["params"])
    return np.concatenate([leaf for leaf in leaves if leaf.ndim == 1])


@pytest.mark.parametrize("name", NAMES)
def test_load_tracks_as_format_1_did(name, render_frames, run_tracker):
    boxes = [[90 + 3 * t, 100 - t, 36, 50] for t in range(4)]
    tracked, _, _ = run_tracker(
        siamjax.load(FIXTURES / name, precision="float32"), render_frames(boxes), boxes[0]
    )
    expected = json.loads((FIXTURES / f"{name}.json").read_text())["last_box"]
    np.testing.assert_allclose(tracked[-1], expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_train_resumes_format_1(name, write_clips, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "runs"))  # --base is a relative path.
    expected = json.loads(Path(f"{name}.json").read_text())
    before = read_vectors(Path(name), expected["item"])
    data = write_clips(tmp_path / "clips", length=12)
    command = ["train", *expected["flags"], f"--data={data}", f"--workdir={name}"]
    assert main(command) == 0
    assert "at step 2 of 4" in capsys.readouterr().err
    error = read_vectors(Path(name), expected["item"]) - expected["final_vectors"]
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(before - expected["final_vectors"])
    assert main(command) == 0
    assert "at step 4 of 4" in capsys.readouterr().err
