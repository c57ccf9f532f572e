"""Times the stream and other programs' trackers, interleaved on the same real frames.

    python benchmarks/peers.py CLIPS --pysot=CHECKOUT --siamfc_pytorch=CHECKOUT --nano=DIRECTORY \
        --vittrack=FILE --lightfc=DIRECTORY [--results=DIRECTORY]
    python benchmarks/peers.py CLIPS --models= --imported=nanotrack-v3 --nanotrack=CHECKOUT

Each peer is optional. CSRT requires OpenCV's contrib wheel, LightFC requires onnxruntime, and each
checkout has its own requirements. The PyTorch peers have untrained weights, which do not affect
their time. An `--imported` family is compared with its original program on the same weights.
"""

import itertools
import re
import tempfile
from pathlib import Path

import cv2
import numpy as np
import originals
from absl import app, flags, logging
from lightfc import make_lightfc_starter

import siamjax
from siamjax.evaluation import frontier, read_dataset, score, timing
from siamjax.weights import manifest
from siamjax.weights.importing import import_model

NANO = flags.DEFINE_string("nano", "", "A directory with the two ONNX files of cv2.TrackerNano.")
VITTRACK = flags.DEFINE_string("vittrack", "", "The ONNX file of cv2.TrackerVit.")
LIGHTFC = flags.DEFINE_string("lightfc", "", "A directory with the two ONNX files of LightFC.")
MODELS = flags.DEFINE_list(
    "models", manifest.list_offline_model_names(), "The siamjax models to time."
)
IMPORTED = flags.DEFINE_list("imported", [], "Families to compare with their original programs.")
CLIPS = flags.DEFINE_integer("clips", 6, "The clip count, spaced evenly over the dataset.")
FRAMES = flags.DEFINE_integer("frames", 62, "The frame count per clip; 0 for all frames.")
STEADY = flags.DEFINE_integer("steady", 60, "The frame limit per clip for constant-cost trackers.")
RESULTS = flags.DEFINE_string(
    "results",
    "",
    "A directory to which each OpenCV and ONNX peer writes its boxes for the whole dataset. Every "
    "subdirectory is then scored, so it can also hold a PyTorch peer's published results.",
)
PLOT = flags.DEFINE_string("plot", "", "An .svg file for AUC against frame time; see --results.")

# A SiamViT's time depends on the video, so it and its closest peers are timed on every frame.
UNLIMITED_PREFIXES = ("siamvit", "OpenCV TrackerNano", "OpenCV VitTrack", "LightFC")
PEER_NAMES = {
    "siamvit-nano": ["OpenCV TrackerNano", "OpenCV VitTrack"],
    "siamvit-tiny": ["OpenCV CSRT", "OpenCV TrackerNano", "OpenCV VitTrack"],
    "siamvit-small": ["LightFC", "PyTorch pysot-resnet50"],
    "siamfc": ["PyTorch siamfc-pytorch"],
    "siamrpn": ["PyTorch pysot-alexnet"],
}


def get_peer_names(model):
    return [f"PyTorch {model}"] if model in IMPORTED.value else PEER_NAMES.get(model, [])


def make_opencv_starter(tracker_class, **parameters):
    """Returns a `timing.Starter` for an OpenCV tracker, which takes BGR frames."""
    params = tracker_class.Params()
    for name, value in parameters.items():
        setattr(params, name, str(value))

    def start(frame, boxes):
        tracker = tracker_class.create(params)
        tracker.init(frame, [round(value) for value in boxes[0]])
        return lambda frame: tracker.update(frame)[1]

    return start


def make_trained_peers():
    """Returns the starters of the peers that have trained weights or need none, by name."""
    starters = {}
    if hasattr(cv2, "TrackerCSRT"):
        starters["OpenCV CSRT"] = make_opencv_starter(cv2.TrackerCSRT)
    if NANO.value:
        starters["OpenCV TrackerNano"] = make_opencv_starter(
            cv2.TrackerNano,
            backbone=Path(NANO.value, "nanotrack_backbone_sim.onnx"),
            neckhead=Path(NANO.value, "nanotrack_head_sim.onnx"),
        )
    if VITTRACK.value:
        starters["OpenCV VitTrack"] = make_opencv_starter(cv2.TrackerVit, net=VITTRACK.value)
    if LIGHTFC.value:
        starters["LightFC"] = make_lightfc_starter(LIGHTFC.value)
    return starters


def make_pytorch_starters(family):
    """Returns the starters of a family's original program and, if in --imported, of its import."""
    import torch

    original = originals.build_original(family)
    for name, weight in original.model.named_parameters():
        # Random offsets would make the box diverge, and with it the cost of a crop.
        if re.search(r"\.loc\.head\.3\.|bbox_pred|regress_adjust", name):
            weight.fill_(3.0 if name.endswith("bias") and len(weight) == 4 else 0.0)
    starters = {f"PyTorch {family}": lambda frame, boxes: original.start(frame, boxes[0])}
    if family in IMPORTED.value:
        with tempfile.TemporaryDirectory() as directory:
            torch.save(original.model.state_dict(), f"{directory}/model.pth")
            model = import_model(f"{directory}/model.pth", family, f"{directory}/model")
            starters[family] = timing.make_stream_starter(siamjax.load(model))
    return starters


def measure_frame_times(dataset, starters):
    """Returns seconds per frame by name. All trackers get RGB, so no peer pays for a conversion."""
    indices = np.linspace(0, len(dataset.sequences) - 1, CLIPS.value).astype(int)
    sequences = [dataset.sequences[index] for index in indices]
    clips = (
        timing.Clip(list(itertools.islice(s.frames(), FRAMES.value or None)), s.boxes[:1])
        for s in sequences
    )
    limits = {name: STEADY.value for name in starters if not name.startswith(UNLIMITED_PREFIXES)}
    return timing.measure_frame_seconds(starters, clips, limits)


def score_peers(dataset, starters, results_directory):
    """Writes the one-pass boxes of `starters`, and returns the AUC of each subdirectory."""
    for (name, start), sequence in itertools.product(starters.items(), dataset.sequences):
        frames = sequence.frames()
        if name.startswith("OpenCV"):
            frames = (cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) for frame in frames)
        update = start(next(frames), sequence.boxes[:1])
        boxes = np.array([sequence.boxes[0], *map(update, frames)])
        boxes[:, :2] += dataset.split.origin
        (results_directory / name).mkdir(parents=True, exist_ok=True)
        np.savetxt(results_directory / name / f"{sequence.name}.txt", boxes, "%.3f", ",")
    results = {path.name: path for path in results_directory.glob("*/")}
    report = score(dataset, results, mode="siamjax")
    print(report.table())
    return {name: scores["auc"] for name, scores in report.summary["trackers"].items()}


def main(argv):
    dataset, trained_peers = read_dataset(argv[1]), make_trained_peers()
    starters = {name: timing.make_stream_starter(siamjax.load(name)) for name in MODELS.value}
    starters |= trained_peers
    requested = {peer for model in MODELS.value for peer in get_peer_names(model)}
    families = [name for name in originals.list_available() if f"PyTorch {name}" in requested]
    for family in dict.fromkeys(families + IMPORTED.value):
        starters |= make_pytorch_starters(family)

    frame_times = measure_frame_times(dataset, starters)
    for name, seconds in frame_times.items():
        peers = (peer for peer in get_peer_names(name) if peer in frame_times)
        ratios = ", ".join(f"{frame_times[peer] / seconds:.2f}x {peer}" for peer in peers)
        print(f"{name:26} {1000 * seconds:8.2f} ms {1 / seconds:7.0f} fps  {ratios}", flush=True)

    aucs = score_peers(dataset, trained_peers, Path(RESULTS.value)) if RESULTS.value else {}
    if PLOT.value:
        aucs |= {name: manifest.read_card(name)["auc"] for name in MODELS.value}
        points = [
            frontier.Point(name, 1000 * seconds, aucs[name], name not in MODELS.value)
            for name, seconds in frame_times.items()
            if name in aucs
        ]
        Path(PLOT.value).write_text(frontier.draw_frontier(points), "utf-8")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
