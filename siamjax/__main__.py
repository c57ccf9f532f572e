"""Entry point of `python -m siamjax`, which is equivalent to `siamjax`."""

import sys

from siamjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
