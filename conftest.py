"""Collecting doctests imports every module, and Triton exists only on some platforms."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("triton") else ["src/gatewise/nn/cuda/*"]
