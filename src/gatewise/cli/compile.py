"""`gatewise compile`: a booster's native file as an exact, fast model."""

from pathlib import Path

from gatewise.cli.options import TableFlags
from gatewise.cli.summary import Names, Output
from gatewise.io import gwfile
from gatewise.io.atomic import check_destination
from gatewise.jobs.compile import compile_file


def compile(
    model: Path,
    /,
    *,
    output: Output,
    example: Path | None = None,
    features: Names = (),
    ignore: Names = (),
    table: TableFlags = None,
) -> None:
    """Turn a booster's native file into an exact, fast model.

    Args:
        model: A file that LightGBM, XGBoost or CatBoost saved. That library must be installed.
        output: The .gw file to write.
        example: A table of rows as the model takes them, for the names and categories that its
            file lacks.
        features: The example's columns in the model's order, if the model does not name them.
        ignore: Columns of the example that the model does not read.
    """
    check_destination(output, model, *filter(None, [example]))
    compiled = compile_file(model, example, features, ignore, table)
    gwfile.save(compiled, output)
    print(f"Wrote {output}.\n{compiled.describe()}")
