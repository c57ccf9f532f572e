"""An installed siamjax tracks without the checkout, a network or a writable directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from siamjax.data import scene
from siamjax.geometry.boxes import iou
from siamjax.io.video_writer import VideoWriter

ROOT = Path(__file__).resolve().parents[1]
MODELS = ["siamfc", "siamfc-attention", "siamrpn", "siamvit-small", "siamvit-tiny"]


def run_process(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result


def run_pip(command, *arguments):
    """Runs pip offline, with the build backend and the dependencies of this environment."""
    offline_flags = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run_process(sys.executable, "-m", "pip", command, *offline_flags, *arguments)


def get_isolation_prefix():
    """Returns a command prefix that removes the network and root's privileges, if supported."""
    prefix = ["unshare", "--user", "--net"]
    is_supported = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    return prefix if is_supported else []


def build_wheel(output_directory):
    run_pip("wheel", "--wheel-dir", output_directory, ROOT)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


def get_git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_package", [build_wheel, get_git_url])
def test_installed_package_tracks_clip(get_package, tmp_path):
    site_directory, home_directory = tmp_path / "site_directory", tmp_path / "home_directory"
    run_pip("install", "--target", site_directory, get_package(tmp_path))
    assert {path.name.split("-")[0] for path in site_directory.iterdir()} == {"bin", "siamjax"}

    home_directory.mkdir()
    frames, expected_boxes = zip(*scene.play_scene(6), strict=True)
    with VideoWriter(home_directory / "clip.mp4", scene.SHAPE, scene.FPS) as writer:
        for frame in frames:
            writer.write(frame)
    home_directory.chmod(0o555)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "PYTHONPATH": str(site_directory),
    }
    options = {"cwd": home_directory, "env": {**environment, "JAX_PLATFORMS": "cpu"}}

    program = (
        "from siamjax.weights import manifest\n"
        "print(manifest.find_model_directory('siamfc'), *manifest.list_model_names(), sep='\\n')"
    )
    model_directory, *names = run_process(
        sys.executable, "-c", program, **options
    ).stdout.splitlines()
    assert Path(model_directory).is_relative_to(site_directory.resolve())
    assert set(names) >= set(MODELS)

    arguments = ["track", "clip.mp4", f"--box={expected_boxes[0][1]}", "--model=siamvit-tiny"]
    result = run_process(
        *get_isolation_prefix(), site_directory / "bin" / "siamjax", *arguments, **options
    )
    assert result.stderr == ""
    rows = np.loadtxt(result.stdout.splitlines(), delimiter=",", skiprows=1)
    assert iou(rows[:, 2:6], np.array(expected_boxes)[:, 1]).min() > 0.7
