"""The 15 corruptions of CIFAR-10-C, with the constants of Hendrycks and Dietterich (ICLR 2019).

Their generator sets no seed, so these images follow its recipe but are not the official arrays.
Each corruption takes (n, 32, 32, 3) intensities from 0 to 1. The constants of ImageNet-C are far
harsher, and no substitute.
"""

import io
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage
from skimage import color, filters, transform, util

from gatewise.stats.arrays import Array, Floats

SIDE = 32
SEVERITIES = (1, 2, 3, 4, 5)


def gaussian_noise(x: Floats, rng: Generator, sigma: float) -> Floats:
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Floats, rng: Generator, photons: int) -> Floats:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: Floats, rng: Generator, amount: float) -> Floats:
    return util.random_noise(x, "s&p", rng=rng, amount=amount)


def defocus_blur(x: Floats, rng: Generator, radius: float, alias_sigma: float) -> Floats:
    disk = np.hypot(*np.mgrid[-3:4, -3:4]) <= radius
    kernel = ndimage.gaussian_filter(disk / disk.sum(), alias_sigma, radius=1)
    return ndimage.correlate(x, kernel[None, :, :, None], mode="mirror")


def glass_blur(x: Floats, rng: Generator, sigma: float, iterations: int) -> Floats:
    """Each pixel becomes a copy of a neighbour: the published generator's swap swaps nothing."""
    blur = partial(filters.gaussian, sigma=(0, sigma, sigma, 0))
    x, each = _bytes(blur(x)) / 255, np.arange(len(x))
    for _ in range(iterations):
        for row in range(SIDE - 1, 1, -1):
            for column in range(SIDE - 1, 1, -1):
                up, left = rng.integers(2, size=(2, len(x)))
                x[:, row, column] = x[each, row - up, column - left]
    return blur(x)


def motion_blur(x: Floats, rng: Generator, radius: int, sigma: float) -> Floats:
    return np.stack([_streak(image, radius, sigma, rng.uniform(-45, 45)) for image in x])


def zoom_blur(x: Floats, rng: Generator, zoom_count: int) -> Floats:
    return (x + sum(_zoom(x, 1 + step / 100) for step in range(zoom_count))) / (zoom_count + 1)


def snow(
    x: Floats,
    rng: Generator,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    blur_radius: int,
    blur_sigma: float,
    image_weight: float,
) -> Floats:
    flakes = _zoom(rng.normal(mean, std, (*x.shape[:3], 1)), zoom)
    flakes = _bytes(np.where(flakes < threshold, 0, flakes)) / 255
    flakes = np.stack([_streak(f, blur_radius, blur_sigma, rng.uniform(-135, -45)) for f in flakes])
    whitened = np.maximum(x, 1.5 * (x @ [0.299, 0.587, 0.114])[..., None] + 0.5)
    return image_weight * x + (1 - image_weight) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(
    x: Floats, rng: Generator, image_weight: float, frost_weight: float, textures: Sequence[Array]
) -> Floats:
    crops = []
    for choice in rng.integers(len(textures), size=len(x)):
        top, left = rng.integers(np.subtract(textures[choice].shape[:2], SIDE))
        crops.append(textures[choice][top : top + SIDE, left : left + SIDE] / 255)
    return image_weight * x + frost_weight * np.stack(crops)


def fog(x: Floats, rng: Generator, strength: float, decay: float) -> Floats:
    peak = x.max((1, 2, 3), keepdims=True)
    return (x + strength * _plasma(len(x), decay, rng)[..., None]) * peak / (peak + strength)


def brightness(x: Floats, rng: Generator, shift: float) -> Floats:
    return color.hsv2rgb(np.minimum(color.rgb2hsv(x) + np.array([0, 0, shift]), 1))


def contrast(x: Floats, rng: Generator, factor: float) -> Floats:
    mean = x.mean((1, 2), keepdims=True)
    return mean + factor * (x - mean)


def elastic_transform(
    x: Floats, rng: Generator, alpha: float, sigma: float, affine_jitter: float
) -> Floats:
    anchors, warped = np.array([[26.0, 26], [26, 6], [6, 6]]), []
    for image in x:
        moved = anchors + rng.uniform(-affine_jitter, affine_jitter, anchors.shape)
        back = transform.AffineTransform.from_estimate(moved, anchors)
        image = transform.warp(image, back, order=1, mode="reflect")
        field = rng.uniform(-1, 1, (2, SIDE, SIDE))
        field = filters.gaussian(field, sigma, mode="reflect", truncate=3, channel_axis=0)
        sources = np.indices(image.shape, float)
        sources[:2] += alpha * field[..., None]
        warped.append(ndimage.map_coordinates(image, sources, order=1, mode="reflect"))
    return np.stack(warped)


def pixelate(x: Floats, rng: Generator, side: int) -> Floats:
    box = Image.Resampling.BOX
    return _in_pillow(x, lambda image: image.resize((side, side), box).resize(image.size, box))


def jpeg_compression(x: Floats, rng: Generator, quality: int) -> Floats:
    def round_trip(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return _in_pillow(x, round_trip)


# Each corruption's constants at severities 1 to 5.
CONSTANTS: dict[Callable[..., Floats], dict[str, tuple[float, ...]]] = {
    gaussian_noise: {"sigma": (0.04, 0.06, 0.08, 0.09, 0.1)},
    shot_noise: {"photons": (500, 250, 100, 75, 50)},
    impulse_noise: {"amount": (0.01, 0.02, 0.03, 0.05, 0.07)},
    defocus_blur: {"radius": (0.3, 0.4, 0.5, 1, 1.5), "alias_sigma": (0.4, 0.5, 0.6, 0.2, 0.1)},
    glass_blur: {"sigma": (0.05, 0.25, 0.4, 0.25, 0.4), "iterations": (1, 1, 1, 2, 2)},
    motion_blur: {"radius": (6, 6, 6, 8, 9), "sigma": (1, 1.5, 2, 2, 2.5)},
    zoom_blur: {"zoom_count": (7, 12, 16, 21, 26)},
    snow: {
        "mean": (0.1, 0.1, 0.15, 0.25, 0.3),
        "std": (0.2, 0.2, 0.3, 0.3, 0.3),
        "zoom": (1, 1, 1.75, 2.25, 1.25),
        "threshold": (0.6, 0.5, 0.55, 0.6, 0.65),
        "blur_radius": (8, 10, 10, 12, 14),
        "blur_sigma": (3, 4, 4, 6, 12),
        "image_weight": (0.95, 0.9, 0.9, 0.85, 0.8),
    },
    frost: {"image_weight": (1, 1, 0.9, 0.85, 0.75), "frost_weight": (0.2, 0.3, 0.4, 0.4, 0.45)},
    fog: {"strength": (0.2, 0.5, 0.75, 1, 1.5), "decay": (3, 3, 2.5, 2, 1.75)},
    brightness: {"shift": (0.05, 0.1, 0.15, 0.2, 0.3)},
    contrast: {"factor": (0.75, 0.5, 0.4, 0.3, 0.15)},
    elastic_transform: {
        "alpha": (0, 1.6, 2.56, 3.2, 3.2),
        "sigma": (0, 6.4, 1.92, 1.28, 0.96),
        "affine_jitter": (2.56, 2.24, 1.92, 1.6, 0.96),
    },
    pixelate: {"side": (30, 28, 27, 24, 20)},
    jpeg_compression: {"quality": (80, 65, 58, 50, 40)},
}
CORRUPTIONS = {recipe.__name__: recipe for recipe in CONSTANTS}


def corrupt(
    images: Array, name: str, severity: int, rng: Generator, frost_textures: Sequence[Array]
) -> Array:
    """Return corrupted copies of uint8 images, (n, 32, 32, 3)."""
    recipe, level = CORRUPTIONS[name], SEVERITIES.index(severity)
    constants = {key: values[level] for key, values in CONSTANTS[recipe].items()}
    extra = {"textures": frost_textures} if recipe is frost else {}
    return _bytes(recipe(images / 255, rng, **constants, **extra))


def _bytes(x: Floats) -> Array:
    """Truncate, as the published generator does, but not for a mere rounding error."""
    return (x.clip(0, 1) * 255 + 1e-6).astype(np.uint8)


def _in_pillow(x: Floats, change: Callable[[Image.Image], Image.Image]) -> Floats:
    return np.stack([np.asarray(change(Image.fromarray(image))) for image in _bytes(x)]) / 255


def _streak(image: Floats, radius: int, sigma: float, degrees: float) -> Floats:
    """ImageMagick's motion blur: a one-sided Gaussian along a line, with the edges repeated."""
    taps, angle = np.arange(2 * radius + 1), math.radians(degrees)
    weights = np.exp(-0.5 * (taps / sigma) ** 2)
    rows, columns = (
        (np.ceil(taps * slope - 0.5).astype(int)[:, None] + np.arange(SIDE)).clip(0, SIDE - 1)
        for slope in (math.sin(angle), math.cos(angle))
    )
    return np.tensordot(weights / weights.sum(), image[rows[:, :, None], columns[:, None]], 1)


def _zoom(x: Floats, factor: float) -> Floats:
    """Enlarge the centre bilinearly, which is one matrix applied to the rows and the columns."""
    kept = math.ceil(SIDE / factor)
    matrix = ndimage.zoom(np.eye(SIDE)[(SIDE - kept) // 2 :][:kept], (factor, 1), order=1)
    matrix = matrix[(len(matrix) - SIDE) // 2 :][:SIDE]
    return (matrix @ x.transpose(0, 3, 1, 2) @ matrix.T).transpose(0, 2, 3, 1)


def _plasma(count: int, decay: float, rng: Generator) -> Floats:
    """Return diamond-square fractals on a torus, (count, 32, 32), each from 0 to 1."""
    corners, roughness = np.zeros((count, 1, 1)), 100.0

    def between(first: Floats, second: Floats) -> Floats:
        return (first + second) / 4 + roughness**2 * rng.uniform(-1, 1, first.shape)

    while (side := corners.shape[1]) < SIDE:
        across, down = corners + np.roll(corners, -1, 2), corners + np.roll(corners, -1, 1)
        centres = between(across, np.roll(across, -1, 1))
        finer = np.empty((count, 2 * side, 2 * side))
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = corners, centres
        finer[:, ::2, 1::2] = between(across, centres + np.roll(centres, 1, 1))
        finer[:, 1::2, ::2] = between(down, centres + np.roll(centres, 1, 2))
        corners, roughness = finer, roughness / decay
    corners -= corners.min((1, 2), keepdims=True)
    return corners / corners.max((1, 2), keepdims=True)
