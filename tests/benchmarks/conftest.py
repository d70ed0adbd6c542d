import numpy as np
import pytest
from PIL import Image

from benchmarks import harness


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "RESULTS", tmp_path / "results")
    return tmp_path / "results"


@pytest.fixture(scope="session")
def camelyon17(tmp_path_factory):
    """Return a folder in the WILDS layout with 60 patches a hospital, in which tumours are dark."""
    root, rng = tmp_path_factory.mktemp("wilds"), np.random.default_rng(0)
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for row in range(300):
        center, tumor, x, y = row // 60, row % 2, 32 * row, 96
        patient = f"{20 * center + 4:03}"
        lines.append(f"{row},{patient},3,{x},{y},{tumor},{10 * center},{center},{row % 5 == 0:d}")
        slide = root / "camelyon17_v1.0" / "patches" / f"patient_{patient}_node_3"
        slide.mkdir(parents=True, exist_ok=True)
        colour = (*rng.integers(100, size=3) + 150 * (1 - tumor), 255)
        Image.new("RGBA", (96, 96), colour).save(slide / f"patch_{slide.name}_x_{x}_y_{y}.png")
    (root / "camelyon17_v1.0" / "metadata.csv").write_text("\n".join(lines))
    return root
