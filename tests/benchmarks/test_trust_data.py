import io

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy import ndimage

from benchmarks.trust_paper import corruptions, loaders, splits
from benchmarks.trust_paper.corruptions import CORRUPTIONS, corrupt

TEXTURES = [np.full((40, 50, 3), 200, np.uint8)]


@pytest.fixture(scope="module")
def images():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).random((8, 32, 32, 3)), (0, 1, 1, 0))
    return (128 + 500 * (smooth - 0.5)).clip(0, 255).astype(np.uint8)


def corrupted(images, name, severity):
    return corrupt(images, name, severity, np.random.default_rng(0), TEXTURES)


def test_camelyon17_has_the_official_splits(camelyon17):
    table = loaders.read_camelyon17(camelyon17)
    found = table.group_by("split").agg(pl.col("hospital").unique().sort(), pl.len())
    assert {split: (hospitals, count) for split, hospitals, count in found.rows()} == {
        "train": ([1, 4, 5], 144),
        "id_val": ([1, 4, 5], 36),
        "val": ([2], 60),
        "test": ([3], 60),
    }
    assert table.equals(loaders.read_camelyon17(camelyon17 / "camelyon17_v1.0"))
    pixels = loaders.decode(table["image"])
    assert pixels.shape == (300, 96, 96, 3)
    assert ((pixels.mean((1, 2, 3)) < 125) == table["label"].to_numpy()).all()


def test_no_patch_has_two_roles(camelyon17):
    parts = splits.camelyon17(camelyon17, rows=45)
    paths = np.concatenate([part["image"] for part in parts.values()])
    assert len(set(paths)) == len(paths) == 3 * 45 + 36
    assert set(parts["calibration"]["group"]) == {"hospital 2"}


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no metadata\.csv"):
        loaders.read_camelyon17(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no train\*\.parquet"):
        splits.pcam(tmp_path)


@pytest.fixture
def official(tmp_path):
    """Twenty test rows. Each corrupted image holds its corruption's number, severity and row."""
    np.save(tmp_path / "labels.npy", np.tile(np.arange(20, dtype=np.uint8) % 10, 5))
    for number, name in enumerate(CORRUPTIONS):
        colours = np.array([(number, s, row) for s in range(1, 6) for row in range(20)], np.uint8)
        np.save(tmp_path / name, np.broadcast_to(colours[:, None, None], (100, 32, 32, 3)))
    return tmp_path


@pytest.fixture
def clean():
    files = [io.BytesIO() for _ in range(20)]
    for row, file in enumerate(files):
        Image.new("RGB", (32, 32), (10 * row,) * 3).save(file, "PNG")
    table = {"image": [file.getvalue() for file in files], "label": np.arange(20) % 10}
    return splits.Split.of("test", pl.DataFrame(table))


def test_the_official_arrays_are_read_by_severity_and_row(official, clean):
    stream = splits.corrupted(clean, 8, 4, official, official)
    number, severity, row = stream.images()[:, 0, 0].T
    assert len(stream) == 15 * 5 * 4
    assert (np.array(list(CORRUPTIONS))[number] == stream["corruption"]).all()
    assert (severity == stream["severity"]).all()
    assert (row % 10 == stream["label"]).all()
    assert row.min() == 8


def test_regenerated_images_are_other_results_for_the_same_rows(official, clean):
    (official / "cifar10c").mkdir()
    np.savez(official / "cifar10c" / "frost_textures.npz", *TEXTURES)
    read, made = (splits.corrupted(clean, 8, 2, official, source) for source in (official, None))
    flat = made["corruption"] == "contrast"
    assert (made.images()[flat, 0, 0, 0] == 10 * read.images()[flat, 0, 0, 2]).all()
    assert made.name != read.name


def test_other_arrays_are_refused(official):
    with pytest.raises(ValueError, match="labels"):
        loaders.read_cifar10c(official, "fog", 2, np.array([3]), np.array([4]))
    np.save(official / "fog.npy", np.zeros((20, 32, 32, 3), np.uint8))
    with pytest.raises(ValueError, match=r"fog\.npy must be uint8 \(100,"):
        loaders.read_cifar10c(official, "fog", 2, np.array([3]), np.array([3]))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_is_seeded_and_grows_with_severity(images, name):
    before = images.copy()
    mild, severe = corrupted(images, name, 1), corrupted(images, name, 5)
    assert (severe.shape, severe.dtype) == (images.shape, np.uint8)
    assert (images == before).all()
    assert (severe == corrupted(images, name, 5)).all()
    change = [np.abs(each.astype(int) - images).mean() for each in (mild, severe)]
    assert 0 < min(change) < max(change) < 80
    # The elastic transform trades a large affine warp for a local one.
    assert change[0] < change[1] or name == "elastic_transform"


def test_corruptions_of_grey_have_their_known_size():
    grey = np.full((20, 32, 32, 3), 102, np.uint8)
    assert corrupted(grey, "gaussian_noise", 3).std() / 255 == pytest.approx(0.08, rel=0.02)
    assert corrupted(grey, "shot_noise", 3).var() / 255**2 == pytest.approx(0.4 / 100, rel=0.03)
    assert (corrupted(grey, "impulse_noise", 5) != 102).mean() == pytest.approx(0.07, rel=0.05)
    assert (corrupted(grey, "brightness", 4) == 102 + 51).all()
    assert (corrupted(grey, "frost", 2) == 102 + 60).all()
    for name in ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "elastic_transform"):
        assert (corrupted(grey, name, 5) == 102).all()


def test_the_zoom_matrix_equals_a_plain_zoom(images):
    plain = ndimage.zoom(images[0, 6:25, 6:25] / 255, (1.75, 1.75, 1), order=1)[:32, :32]
    np.testing.assert_allclose(corruptions._zoom(images / 255, 1.75)[0], plain, atol=1e-12)
