"""`siamjax train` as a script: python launch/train.py --flagfile=launch/siamfc.flags ..."""

import sys

from siamjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
