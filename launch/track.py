"""`siamjax track` as a script: python launch/track.py clip.mp4 --box=198,214,34,81."""

import sys

from siamjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["track", *sys.argv[1:]]))
