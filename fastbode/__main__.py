"""`python -m fastbode` is the `fastbode` command."""

import sys

from fastbode._cli import main

if __name__ == "__main__":
    sys.exit(main())
