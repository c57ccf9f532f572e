"""Scores trackers on every Nth frame, which simulates a camera with a low frame rate.

python benchmarks/frame_skip.py DATASET OUT [--model=NAME ...] [--every=N ...]
"""

import argparse
import dataclasses
from pathlib import Path

import siamjax
from siamjax.data.frame_sources import FrameSource
from siamjax.data.sequence import Dataset, Sequence
from siamjax.evaluation import evaluate, read_dataset
from siamjax.evaluation.sweep import parse_sweep


@dataclasses.dataclass(frozen=True)
class SubsampledSource:
    """A `FrameSource` of the frames at `indices` in `source`, which has `source_length` frames."""

    source: FrameSource
    indices: range
    source_length: int

    @property
    def path(self):
        return self.source.path

    def list_files(self, length):
        return self.source.list_files(self.source_length)

    def read(self, indices, length):
        return self.source.read([self.indices[index] for index in indices], self.source_length)


def subsample_dataset(dataset: Dataset, stride: int, offset: int = 0) -> Dataset:
    """Keeps every `stride`th frame of each sequence, from `offset` frames after its start."""

    def subsample(sequence: Sequence) -> Sequence:
        indices = range(sequence.start + offset, len(sequence), stride)
        source = SubsampledSource(sequence.frame_source, indices, len(sequence))
        boxes, absent = sequence.boxes[indices], ~sequence.valid[indices]
        return Sequence(sequence.name, boxes, source, sequence.annotation_path, absent)

    return dataclasses.replace(dataset, sequences=tuple(map(subsample, dataset.sequences)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--every", action="append", type=int, help="a frame stride")
    parser.add_argument("--sweep", action="append", default=[])
    parser.add_argument("--offset", type=int, default=0, help="the index of the first frame")
    flags = parser.parse_args()

    dataset, sweep = read_dataset(flags.dataset), parse_sweep(flags.sweep)
    trackers = [siamjax.load(model) for model in flags.model or ("siamrpn", "acsiamrpn")]
    for stride in flags.every or (8, 4, 1):
        subsampled = subsample_dataset(dataset, stride, flags.offset)
        output_directory = flags.out / f"{stride}+{flags.offset}"
        report = evaluate(subsampled, trackers, output_directory, sweep=sweep, mode="siamjax")
        print(f"Frame stride {stride}:\n{report.table()}\n", flush=True)


if __name__ == "__main__":
    main()
