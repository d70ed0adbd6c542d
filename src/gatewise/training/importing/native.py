"""Opening the files that LightGBM, XGBoost and CatBoost save, with the library that wrote them."""

import json
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from gatewise.core.errors import FileFormatError, MissingExtraError
from gatewise.training.importing.from_catboost import CLASS_LOSSES, loss_of


def read_native(path: Path) -> Any:
    """Return the model in a file. A pickle is refused, since opening one runs its code."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with path.open("rb") as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf").lstrip()
    for is_format, name, read in _FORMATS:
        if is_format(start):
            try:
                library = import_module(name.lower())
            except ModuleNotFoundError as error:
                message = f"{path} is a {name} model. To read it: pip install {name.lower()}"
                raise MissingExtraError(message) from error
            try:
                return read(library, path)
            except Exception as error:  # each library has errors of its own
                cause = str(error).partition("\n")[0]
                raise FileFormatError(f"{name} cannot read {path}: {cause}") from error
    raise FileFormatError(
        f"{path} is not a file that the save_model of LightGBM, XGBoost or CatBoost wrote. Open "
        "any other model in Python, and pass it to gatewise.compile."
    )


def _lightgbm(library: Any, path: Path) -> Any:
    """Without its list of sizes, LightGBM raises on a damaged tree and does not end the process."""
    lines = path.read_text("utf-8-sig").strip().splitlines()
    if "end of trees" not in lines or not lines[-1].startswith(("pandas_categ", "end of param")):
        raise ValueError("it is cut short.")
    kept = (line for line in lines if not line.startswith("tree_sizes="))
    return library.Booster(model_str="\n".join(kept) + "\n")


def _xgboost(library: Any, path: Path) -> Any:
    """A file from the scikit-learn interface opens in that, which stops at the best iteration."""
    content = bytearray(path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip(b"\r\n "))
    booster = library.Booster(model_file=content)
    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if kind not in ("classifier", "regressor"):
        return booster
    model = getattr(library, f"XGB{kind.title()}")()
    model.load_model(content)
    return model


def _catboost(library: Any, path: Path) -> Any:
    content = path.read_bytes()
    form = "cbm" if content.startswith(b"CBM") else "json"
    if form == "json":
        json.loads(content)  # CatBoost itself reads a file that is cut short as far as it goes
    classifies = loss_of(library.CatBoost().load_model(str(path), form)) in CLASS_LOSSES
    kind = library.CatBoostClassifier if classifies else library.CatBoostRegressor
    return kind().load_model(str(path), form)


_FORMATS: list[tuple[Callable[[bytes], bool], str, Callable[[Any, Path], Any]]] = [
    (lambda start: start.startswith(b"tree"), "LightGBM", _lightgbm),
    (lambda start: start.startswith(b"{") and b"learner" in start, "XGBoost", _xgboost),
    (
        lambda s: s.startswith(b"CBM") or b'"features_info"' in s or b'"ctr_data"' in s,
        "CatBoost",
        _catboost,
    ),
]
