"""What has to be settled about Triton before any test module is imported."""

import os
from importlib.util import find_spec

import torch

# Collecting doctests imports every module, and Triton exists only on some platforms.
collect_ignore_glob = [] if find_spec("triton") else ["src/gatewise/nn/cuda/*"]

# Triton reads this when it is first imported, which other libraries may do.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
