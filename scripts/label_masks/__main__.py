"""Model-labels clips and images with SAM 2.1 masks, as a track zip for `siamjax train --data`.

python scripts/label_masks DIRECTORY... --out=labels.zip

Each video, image or subdirectory of frames in a DIRECTORY is labelled; the DIRECTORY is its source.
It requires torch and transformers 5.17.
"""

import argparse
import sys
from pathlib import Path

from track_zip import write_track_zip

from siamjax.errors import InputError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--out", type=Path, required=True, help="a new .zip file")
    parser.add_argument(
        "--model", default="facebook/sam2.1-hiera-tiny", help="a Hugging Face name or a directory"
    )
    flags = parser.parse_args()
    try:
        from segmenter import Segmenter
    except ModuleNotFoundError as error:
        parser.error(f"{error.name} is not installed; expected torch and transformers.")
    try:
        write_track_zip(flags.directories, flags.out, Segmenter(flags.model).segment_clip)
    except InputError as error:
        print(f"label_masks: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
