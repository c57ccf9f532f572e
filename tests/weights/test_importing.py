import errno
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import siamjax
from siamjax import InputError
from siamjax.cli.main import main
from siamjax.geometry.boxes import xywh_to_xyxy
from siamjax.weights import manifest, store
from siamjax.weights.importable import IMPORTABLE
from siamjax.weights.importing import converter
from siamjax.weights.importing.families import FAMILIES
from siamjax.weights.importing.layouts import Source


def make_constant_arrays(like, layout=0):
    """Returns arrays with the keys and shapes that a family expects."""
    sources = (s for s in converter.make_plans(like)[layout].values() if isinstance(s, Source))
    return {source.key: np.full(source.shape, 0.01, np.float32) for source in sources}


@pytest.fixture(scope="module")
def checkpoint_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "siamfc.safetensors"
    save_file(make_constant_arrays("siamfc-pytorch"), path)
    return path


@pytest.fixture(scope="module")
def nanotrack_directory(shared_directory, tmp_path_factory):
    out = tmp_path_factory.mktemp("import") / "nano"
    return converter.import_model(
        shared_directory / "reference" / "nanotrackv3.pth", "nanotrack-v3", out
    )


def test_nanotrack_matches_reference_outputs(shared_directory, nanotrack_directory):
    reference, tracker = (
        np.load(shared_directory / "reference/outputs.npz"),
        siamjax.load(nanotrack_directory, "float32"),
    )
    inputs = reference["template"], np.ones(2), reference["search"]
    actual = jax.jit(tracker.config.network.apply)(tracker.params["network"], *inputs)
    background, foreground = reference["nanotrack_v3_cls"]
    np.testing.assert_allclose(actual.logits[..., 0], foreground - background, rtol=0, atol=1e-3)
    points = np.stack(np.meshgrid(*[np.arange(-112, 113, 16)] * 2))
    distances = reference["nanotrack_v3_loc"]
    corners = np.concatenate([points - distances[:2], points + distances[2:]]).transpose(1, 2, 0)
    np.testing.assert_allclose(xywh_to_xyxy(actual.boxes[:, :, 0]), corners, rtol=0, atol=1e-3)
    assert (
        manifest.read_card(nanotrack_directory)["parameters"] == 541_446 + 1
    )  # The head's gain, which is 1.


@pytest.mark.slow
def test_nanotrack_matches_reference_step(shared_directory, nanotrack_directory):
    path = shared_directory / "reference" / "boxes" / "nanotrack_v3.Biker.txt"
    expected = np.loadtxt(path, np.float32, delimiter=",") - np.float32([1, 1, 0, 0])
    frames = list(siamjax.read_video(shared_directory / "data" / "otb-dev" / "Biker.mp4"))
    tracker, errors = siamjax.load(nanotrack_directory, "float32"), []
    first = jax.jit(tracker.init)(tracker.params, frames[0], expected[0])
    for index in range(2, 60):
        state = first.replace(box=expected[index - 1], search_box=expected[index - 1])
        _, result = tracker.step(tracker.params, state, frames[index])
        errors.append(np.abs(result.box - expected[index]).max())
    assert np.median(errors) < 0.1


def test_pysot_framing_rounds_to_whole_pixels():
    # The template's side is sqrt(55 * 65) = 59.8, and the search crop's 120.05.
    framing, box = FAMILIES["siamban"].config.framing, np.array([100.0, 200.7, 25, 35])
    np.testing.assert_array_equal(framing.compute_template_region(box), [82, 187, 60, 60])
    np.testing.assert_array_equal(framing.compute_search_region(box), [52, 158, 120, 120])


@pytest.mark.parametrize(
    ("like", "name", "model"),
    [("siamfc-pytorch", "siamfc_attention", "siamfc"), ("pysot-alexnet", "siamrpn", "siamrpn")],
)
def test_convert_arrays_reproduces_shipped_weights(shared_directory, like, name, model):
    arrays = load_file(shared_directory / "starter" / "weights" / f"{name}.safetensors")
    arrays = {k: v for k, v in arrays.items() if not k.startswith(("se.", "non_local."))}
    _, shipped = store.read(manifest.find_model_directory(model))
    jax.tree.map(
        np.testing.assert_array_equal, converter.convert_arrays(arrays, like), shipped["network"]
    )


def test_importable_lists_every_family():
    assert list(IMPORTABLE) == list(FAMILIES)


# Counted in each program's own `state_dict`, without unused entries and batch counters.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("like", "tensors", "values"),
    [
        ("dasiamrpn-big", 40, 90_441_636),
        ("dasiamrpn-otb", 40, 22_635_684),
        ("dasiamrpn-vot", 40, 22_635_684),
        ("nanotrack-v2", 252, 341_390),
        ("nanotrack-v3", 369, 554_070),
        ("pysot-alexnet", 64, 6_256_926),
        ("pysot-mobilenetv2", 377, 11_205_258),
        ("pysot-resnet50-otb", 382, 54_014_490),
        ("pysot-resnet50", 384, 54_014_496),
        ("pysot-siammask", 296, 20_431_171),
        ("siamban-otb", 385, 53_995_995),
        ("siamban", 385, 53_995_995),
        ("siamfc-pytorch", 26, 2_338_560),
    ],
)
def test_convert_arrays_accepts_original_state_dict(like, tensors, values):
    arrays = make_constant_arrays(like)
    assert (len(arrays), sum(array.size for array in arrays.values())) == (tensors, values)
    assert set(converter.convert_arrays(arrays, like)) == {"params", "batch_stats"}


def test_convert_arrays_accepts_both_pysot_alexnet_layouts():
    released, retrained = (
        make_constant_arrays("pysot-alexnet"),
        make_constant_arrays("pysot-alexnet", 1),
    )
    assert "backbone.features.4.weight" in released
    assert "backbone.layer2.0.weight" in retrained
    first, second = (
        converter.convert_arrays(each, "pysot-alexnet") for each in (released, retrained)
    )
    assert store.compute_digest(first) == store.compute_digest(second)


def test_convert_arrays_lists_mismatched_keys():
    arrays = make_constant_arrays("siamfc-pytorch") | {
        "stray": np.ones(1),
        "backbone.conv5.0.bias": np.ones(3),
    }
    arrays["backbone.conv1.1.num_batches_tracked"] = np.ones(())
    del arrays["backbone.conv2.1.running_var"]
    with pytest.raises(InputError) as caught:
        converter.convert_arrays(arrays, "siamfc-pytorch")
    assert str(caught.value) == (
        "The checkpoint does not have the keys of siamfc-pytorch; "
        "1 missing: backbone.conv2.1.running_var; 1 extra: stray; "
        "1 mis-shaped: backbone.conv5.0.bias is (3,) for (256,)."
    )


def test_convert_arrays_suggests_matching_families():
    with pytest.raises(InputError, match="it fits --like=dasiamrpn-vot or --like=dasiamrpn-otb;"):
        converter.convert_arrays(make_constant_arrays("dasiamrpn-otb"), "dasiamrpn-big")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, -1.0])
def test_convert_arrays_rejects_invalid_values(value):
    arrays = make_constant_arrays("siamfc-pytorch") | {
        "backbone.conv1.1.running_var": np.full(96, value)
    }
    with pytest.raises(InputError, match=r"unusable values in backbone\.conv1\.1\.running_var;"):
        converter.convert_arrays(arrays, "siamfc-pytorch")


@pytest.mark.parametrize("out", [".", "new/model"])
def test_import_writes_float32_weights_and_card(checkpoint_path, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    assert main(["import", str(checkpoint_path), "--like=siamfc-pytorch", f"--out={out}"]) == 0
    assert sorted(path.name for path in (tmp_path / out).iterdir()) == ["model.json", "weights"]
    config, weights = store.read(tmp_path / out)
    assert config == FAMILIES["siamfc-pytorch"].config
    assert all((leaf == np.float32(0.01)).all() for leaf in jax.tree.leaves(weights))
    assert "siamfc.safetensors, whose SHA-256" in manifest.read_card(tmp_path / out)["training"]


def test_import_changes_nothing_on_full_disk(checkpoint_path, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store, "write_manifest", raise_disk_full)
    assert (
        main(["import", str(checkpoint_path), "--like=siamfc-pytorch", f"--out={tmp_path}/a/b"])
        == 1
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--like=siamban --out=new", "Got 0 files"),
        ("mine --out=new", "--like is missing; expected one of siamfc-pytorch"),
        ("mine --like=nanotrackv3 --out=new", "did you mean 'nanotrack-v3'?"),
        ("mine --like=siamban", "expected --out=DIR"),
        ("absent --like=siamban --out=new", "There is no file 'absent'"),
        ("mine --like=siamban --out=new", "'mine' is damaged or of another kind"),
        ("mine --like=siamban --out=.", "'.' is in use"),
        ("mine --like=siamban --out=mine", "'mine' is in use"),
    ],
)
def test_import_rejects_invalid_flags(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text("notes")
    assert main(["import", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["notes"]


def test_import_preserves_file_created_during_conversion(checkpoint_path, tmp_path, monkeypatch):
    def read_and_create_file(path):
        (tmp_path / "model.json").write_text("notes")
        return load_file(path)

    monkeypatch.setattr(converter, "read_arrays", read_and_create_file)
    with pytest.raises(InputError, match="is in use"):
        converter.import_model(checkpoint_path, "siamfc-pytorch", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["notes"]


def test_import_help_does_not_import_jax():
    code = "import sys; from siamjax.cli.main import main; main(['import', '--help'])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'jax' not in sys.modules"], check=True)


@pytest.mark.slow
def test_nanotrack_matches_reference_auc(shared_directory, nanotrack_directory, tmp_path):
    assert (
        main(
            [
                "evaluate",
                f"{shared_directory}/data/otb-dev",
                f"--model={nanotrack_directory}",
                f"--out={tmp_path}",
            ]
        )
        == 0
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["trackers"]["nano"]["auc"] == pytest.approx(0.598, abs=0.015)
