"""Compiling a model's file, with a table to name its columns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.io.tables import Kind, TableOptions, read_table
from gatewise.runtime.compiled_model import CompiledModel
from gatewise.runtime.external import feature_names
from gatewise.training.importing.compiling import compile
from gatewise.training.importing.native import read_native


def compile_file(
    path: Path,
    example: Path | None,
    features: Sequence[str] = (),
    ignore: Iterable[str] = (),
    options: TableOptions | None = None,
) -> CompiledModel:
    """Compile a booster's native file, or open a .gw file that holds a compiled model.

    A model that does not name its columns reads the example's `features`, in that order, or else
    all but those to `ignore`.
    """
    if path.suffix == ".gw":
        if not isinstance(model := gwfile.load(path), CompiledModel):
            raise InputError(f"{path} holds a {type(model).__name__}, not a compiled model.")
        return model
    if example is None:
        if features or list(ignore):
            raise InputError("`features` and `ignore` choose among the columns of an `example`.")
        return compile(path)
    left_out: dict[str, Kind] = dict.fromkeys(ignore, "text")
    if features:
        rows = read_table(example, dict.fromkeys(features, "infer"), others="skip", options=options)
        return compile(path, rows.select(dict.fromkeys(features).keys()))
    model = read_native(path)
    named: dict[str, Kind] = dict.fromkeys(feature_names(model), "infer")
    rows = read_table(example, left_out, optional=named, options=options)
    return compile(model, rows.drop(list(left_out)))
