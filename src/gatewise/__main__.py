"""`python -m gatewise` is the `gatewise` command."""

import sys

from gatewise.cli import run

if __name__ == "__main__":
    sys.exit(run())
