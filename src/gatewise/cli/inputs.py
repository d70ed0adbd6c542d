"""Reading what a fitted router needs from a table."""

from gatewise.io.scoring import feature_kinds

__all__ = ["feature_kinds"]
