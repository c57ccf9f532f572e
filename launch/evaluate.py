"""`siamjax evaluate` as a script: python launch/evaluate.py OTB100 --model=siamfc --out=runs."""

import sys

from siamjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
