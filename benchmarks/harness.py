"""Timing side by side, resumable results and Markdown tables."""

import hashlib
import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

LIBRARIES = (
    *("numba", "numpy", "polars", "scikit-learn", "scipy", "torch", "catboost"),
    *("crepes", "lightgbm", "mapie", "onnxruntime", "transformers", "xgboost", "xgboost-cpu"),
)


def source_key(*folders: Path, pattern: str = "*.py") -> str:
    """Hash the source files in `folders`, and the versions of Python and the main libraries."""
    digest = hashlib.sha256(platform.python_version().encode())
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            digest.update(f"{library} {version(library)}".encode())
    for folder in folders:
        for path in sorted(folder.rglob(pattern)):
            digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


# All that a benchmark keeps goes below this folder, so other source never reuses it.
_HERE, _PACKAGE = Path(__file__).parent, Path(find_spec("gatewise").origin).parent
RESULTS = _HERE / "results" / source_key(_PACKAGE, _HERE)


def race(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 5, calls: int = 1
) -> dict[str, float]:
    """Return each rival's median seconds a call. They take turns, so that noise hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            start = time.perf_counter()
            for _ in range(calls):
                run()
            seconds[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in seconds.items()}


def run_command(*arguments: object, env: Mapping[str, str] | None = None) -> tuple[float, int]:
    """Run the `gatewise` command; return its seconds and its peak memory in bytes (on Linux)."""
    script = (
        "import sys; from gatewise.cli import run; status = run(); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
    )
    start = time.perf_counter()
    line = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, 1024 * int(done.stdout.split()[-1])


def resume(benchmark: str, case: str, measure: Callable[[], Any]) -> Any:
    """Return the JSON result of one case, measuring it only if no earlier run finished it."""
    path = RESULTS / benchmark / f"{case}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_suffix(".partial")
        scratch.write_text(json.dumps(measure()))
        scratch.replace(path)
    return json.loads(path.read_text())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()
