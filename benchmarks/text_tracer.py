"""TRACER on one split of banking77. `text_speed` runs this file in TRACER's own environment."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tracer
from tracer.config import FitConfig

SLOW_CANDIDATES = ("dt", "rf", "et", "gbt", "xgb")


def main(split_file: str, alpha: float) -> None:
    split, target = np.load(split_file), 1 - alpha
    config = FitConfig(
        target, (target,), max_fit_labels=10_003, verbose=False, skip_candidates=SLOW_CANDIDATES
    )
    with tempfile.TemporaryDirectory() as folder:
        traces, artifacts = Path(folder, "traces.jsonl"), Path(folder, "artifacts")
        rows = ({"input": str(n), "teacher": label} for n, label in enumerate(split["y"].tolist()))
        traces.write_text("\n".join(map(json.dumps, rows)))
        start = time.perf_counter()
        tracer.fit(traces, artifacts, split["X"], config)
        seconds = time.perf_counter() - start
        result = tracer.load_router(artifacts).predict_batch(split["X_test"].astype(np.float32))
    routed = np.asarray(result["handled"])
    wrong = np.array(result["labels"], dtype=object) != split["y_test"]
    print(json.dumps([seconds, routed.mean(), (routed & wrong).sum() / max(routed.sum(), 1)]))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
