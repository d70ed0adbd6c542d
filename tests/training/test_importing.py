"""A model that is read must equal the library that trained it, and any other is refused by name."""

import catboost as cb
import lightgbm as lgb
import msgspec
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn import ensemble, linear_model, tree
from sklearn import preprocessing as prep
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from gatewise.runtime.features.columns import infer_column
from gatewise.runtime.programs.links import apply_link
from gatewise.training.importing.parity import rounding_error
from gatewise.training.importing.programs import (
    gives_margins,
    import_model,
    plain_columns,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "random_state": 0}
XGB = {"n_estimators": 8, "n_jobs": 1, "random_state": 0}
CAT = {"iterations": 8, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
BAGGED = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
SPECIAL = [0.0, -0.0, 1e-36, -1e-36, 1e-35, -1e-35, 1e-50, -1e-50, 1e38, -1e38]
BEYOND_FLOAT32 = [np.inf, -np.inf, 1e39, -1e39, 1e300]


def name(model):
    return type(model).__name__


def target(model, signal, n_classes=2):
    if "Classifier" not in name(model) and not is_classifier(model):
        return np.exp(signal / 3)
    return np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))


def numbers(gaps=True):
    """Four features, of which one has many zeros and one may have gaps, and a signal."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    X[rng.random(400) < 0.3, 1] = 0
    signal = X[:, 0] + X[:, 1] * X[:, 2] + 2 * (X[:, 1] == 0)
    X[rng.random(400) < 0.2 * gaps, 0] = np.nan
    return X, signal


def awkward_rows(trees, more):
    """Rows of values that lie on a feature's thresholds or a step beside them, or are in `more`."""
    rng, columns = np.random.default_rng(1), []
    for feature in range(trees.n_features):
        edges = trees.threshold[(trees.feature == feature) & (np.abs(trees.threshold) < 1e30)]
        near = [
            np.nextafter(edges.astype(dtype), dtype(towards))
            for dtype in (np.float32, np.float64)
            for towards in (-np.inf, np.inf)
        ]
        near = np.concatenate([edges, edges.astype(np.float32), *near, [0.0]])
        columns.append(
            np.where(rng.random(1500) < 0.2, rng.choice(more, 1500), rng.choice(near, 1500))
        )
    return np.column_stack(columns)


def assert_equal_output(program, model, matrix, rows=None):
    """Compare on batches that the walk takes and on those that the sweep takes."""
    predict = getattr(model, "predict_proba", model.predict)
    expected = predict(matrix if rows is None else rows).reshape(len(matrix), -1)
    if hasattr(program, "chooser"):
        assert program.chooser.sweep is not None
    raw = np.vstack([program.raw(part) for part in np.split(matrix, [1, 3, 20, 533])])
    found = apply_link(program.link, raw)
    if found.shape != expected.shape:  # one of them gives only the second of two classes
        found, expected = found[:, -1:], expected[:, -1:]
    tolerance = 2e-6 if expected.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def as_matrix(columns, frame):
    return np.column_stack([column.encode(frame[column.name]) for column in columns])


def columns_of(frame):
    return [infer_column(column, frame[column], is_text=False) for column in frame]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (lgb.LGBMRegressor(**LGB), 0),
        (lgb.LGBMRegressor(**LGB, zero_as_missing=True), 0),
        (lgb.LGBMRegressor(**LGB, use_missing=False), 0),
        (lgb.LGBMRegressor(**LGB, objective="tweedie"), 0),
        (lgb.LGBMRegressor(**LGB, objective="quantile"), 0),
        (lgb.LGBMRegressor(**LGB, boosting_type="dart", skip_drop=0), 0),
        (lgb.LGBMRegressor(**LGB, min_child_samples=300), 0),
        (lgb.LGBMClassifier(**LGB, sigmoid=0.3), 2),
        (lgb.LGBMClassifier(**LGB, sigmoid=2, **BAGGED), 2),
        (lgb.LGBMClassifier(**LGB, objective="cross_entropy"), 2),
        (lgb.LGBMClassifier(**LGB, **BAGGED), 3),
        (lgb.LGBMClassifier(**LGB, zero_as_missing=True), 5),
        (xgb.XGBRegressor(**XGB), 0),
        (xgb.XGBRegressor(**XGB, objective="count:poisson"), 0),
        (xgb.XGBRegressor(**XGB, objective="reg:absoluteerror"), 0),
        (xgb.XGBRegressor(**XGB, tree_method="exact", gamma=0.5), 0),
        (xgb.XGBRegressor(**XGB, booster="dart", rate_drop=0.5), 0),
        (xgb.XGBClassifier(**XGB, base_score=0.2), 2),
        (xgb.XGBClassifier(**XGB, objective="binary:logitraw"), 2),
        (xgb.XGBClassifier(**XGB, objective="multi:softmax", num_parallel_tree=2), 3),
        (xgb.XGBRFClassifier(**XGB), 3),
        (cb.CatBoostRegressor(**CAT), 0),
        (cb.CatBoostRegressor(**CAT, nan_mode="Max", loss_function="Poisson"), 0),
        (cb.CatBoostRegressor(**CAT, grow_policy="Lossguide"), 0),
        (cb.CatBoostClassifier(**CAT), 2),
        (cb.CatBoostClassifier(**CAT), 5),
        (cb.CatBoostClassifier(**CAT, grow_policy="Depthwise"), 3),
        (ensemble.HistGradientBoostingRegressor(max_iter=8, loss="gamma"), 0),
        (ensemble.HistGradientBoostingClassifier(max_iter=8), 3),
    ],
    ids=name,
)
def test_boosters_on_thresholds_gaps_zeros_and_infinities(model, n_classes):
    X, signal = numbers()
    model.fit(X, target(model, signal, n_classes))
    trees = import_model(model, plain_columns(4))
    assert_equal_output(trees, model, awkward_rows(trees, [np.nan, *SPECIAL, *BEYOND_FLOAT32]))


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber"), 0),
        (ensemble.GradientBoostingRegressor(n_estimators=8, init="zero"), 0),
        (ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential"), 2),
        (ensemble.GradientBoostingClassifier(n_estimators=8), 3),
        (ensemble.ExtraTreesClassifier(8), 5),
    ],
    ids=name,
)
def test_scikit_learns_trees_on_thresholds(model, n_classes):
    X, signal = numbers(gaps=False)
    trees = import_model(model.fit(X, target(model, signal, n_classes)), plain_columns(4))
    assert_equal_output(trees, model, awkward_rows(trees, SPECIAL[:-2]))


@pytest.mark.parametrize(
    ("model", "fitting"),
    [
        (lgb.LGBMRegressor(**LGB), {"categorical_feature": [1]}),
        (lgb.LGBMRegressor(**LGB, zero_as_missing=True), {"categorical_feature": [1]}),
        (xgb.XGBRegressor(**XGB, enable_categorical=True, feature_types=["q", "c"]), {}),
        (ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[1]), {}),
    ],
    ids=name,
)
def test_codes_are_cut_as_the_library_cuts_them(model, fitting):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=1500), rng.integers(40, size=1500)]
    effects = np.r_[3, rng.normal(size=39)]
    trees = import_model(
        model.fit(X, X[:, 0] + effects[X[:, 1].astype(int)], **fitting), plain_columns(2)
    )
    odd = [np.nan, -0.5, -1, -1.5, 3.9, 64, 2**31, 1e30, *SPECIAL[:-2], *range(42)]
    assert_equal_output(trees, model, awkward_rows(trees, odd))


@pytest.mark.parametrize("levels", [list("qbzdé"), [30, 4, 17, 0, 9]])
def test_catboosts_one_hot_categories(levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=600)
    X = pd.DataFrame({"x": rng.normal(size=600), "c": np.array(levels)[codes]})
    model = cb.CatBoostRegressor(**CAT, cat_features=["c"], one_hot_max_size=8)
    model.fit(X, X["x"] + 2 * rng.normal(size=5)[codes])
    columns, new = columns_of(X), X.assign(c=rng.choice([*levels, levels[0] * 2], 600))
    assert_equal_output(import_model(model, columns), model, as_matrix(columns, new), new)


def test_catboosts_scale_and_bias():
    X, signal = numbers()
    model = cb.CatBoostRegressor(**CAT).fit(X, signal)
    model.set_scale_and_bias(-2.5, [7.0])
    assert_equal_output(import_model(model, plain_columns(4)), model, X)


@pytest.mark.parametrize(
    ("model", "n_classes"), [(xgb.XGBRegressor, 0), (xgb.XGBClassifier, 2), (xgb.XGBClassifier, 3)]
)
def test_xgboosts_linear_booster(model, n_classes):
    (X, signal), model = numbers(), model(**XGB, booster="gblinear")
    model.fit(X, target(model, signal, n_classes))
    assert_equal_output(import_model(model, plain_columns(4)), model, X)


def test_a_large_base_score_differs_by_no_more_than_xgboosts_rounding():
    X, signal = numbers()
    model = xgb.XGBRegressor(**XGB).fit(X, signal + 10_000)
    trees = import_model(model, plain_columns(4))
    difference = np.abs(trees.raw(X)[:, 0] - model.predict(X)).max()
    assert difference <= rounding_error(model, trees) < 0.01 * signal.std()


def squared_error(truth, margins):
    return margins - truth, np.ones(len(truth))


def test_margins_are_told_from_the_settings():
    X, signal = numbers()
    y, rows = (signal > 0).astype(int), xgb.DMatrix(X, signal > 0)
    margins = [
        xgb.train({"objective": "binary:logitraw", "nthread": 1}, rows, 2),
        lgb.LGBMClassifier(**LGB, objective=squared_error).fit(X, y),
        lgb.LGBMClassifier(**LGB, objective=squared_error).fit(X, y).booster_,
        cb.CatBoost({**CAT, "loss_function": "Logloss"}).fit(X, y),
    ]
    others = [
        xgb.train({"objective": "binary:logistic", "nthread": 1}, rows, 2),
        lgb.LGBMClassifier(**LGB).fit(X, y).booster_,
        cb.CatBoostClassifier(**CAT).fit(X, y),
        tree.DecisionTreeClassifier().fit(X, y),
    ]
    assert [gives_margins(model) for model in margins + others] == [True] * 4 + [False] * 4
    for model in margins[1:]:
        assert_equal_output(import_model(model, plain_columns(4)), model, X)


@pytest.mark.parametrize(
    ("model", "n_classes", "setting"),
    [
        (lgb.LGBMRegressor(**LGB, linear_tree=True), 0, "linear_tree"),
        (lgb.LGBMRegressor(**LGB, reg_sqrt=True), 0, "reg_sqrt"),
        (lgb.LGBMClassifier(**LGB, objective="multiclassova"), 3, "multiclassova"),
        (lgb.LGBMClassifier(**LGB, objective="regression"), 2, "objective"),
        (lgb.LGBMClassifier(**LGB, pred_early_stop=True), 2, "pred_early_stop"),
        (xgb.XGBRegressor(**XGB, missing=0), 0, "missing=0"),
        (xgb.XGBClassifier(**XGB, objective="binary:hinge"), 2, "binary:hinge"),
        (xgb.XGBClassifier(**XGB, multi_strategy="multi_output_tree"), 3, "multi_strategy"),
        (cb.CatBoostClassifier(**CAT, loss_function="MultiClassOneVsAll"), 3, "OneVsAll"),
        (cb.CatBoostRegressor(**CAT, loss_function="RMSEWithUncertainty"), 0, "Uncertainty"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, init=linear_model.Ridge()), 0, "init"),
        (linear_model.PoissonRegressor(), 0, "PoissonRegressor"),
        (linear_model.RidgeClassifier(), 2, "RidgeClassifier"),
        (make_pipeline(PCA(), tree.DecisionTreeRegressor()), 0, "PCA"),
        (
            make_pipeline(SimpleImputer(missing_values=0), tree.DecisionTreeRegressor()),
            0,
            "values=0",
        ),
    ],
    ids=name,
)
def test_what_cannot_be_read_exactly_is_refused_by_name(model, n_classes, setting):
    X, signal = numbers(gaps=False)
    model.fit(X, target(model, signal, n_classes))
    with pytest.raises(NotImplementedError, match=setting):
        import_model(model, plain_columns(4))


def table(n_rows, seed, unknown=False, dtype=np.float64):
    """Two numbers, a category of text with a rare level, and one of numbers. All have gaps."""
    rng = np.random.default_rng(seed)
    colours, sizes = [*"rgbyk" * 9, "w", *"???" * unknown], [2, 3, 5, 8, *[4] * unknown]
    frame = pd.DataFrame(
        {
            "x": rng.normal(50, 7, n_rows).astype(dtype),
            "colour": rng.choice(colours, n_rows),
            "z": rng.integers(-3, 4, n_rows).astype(dtype),
            "size": rng.choice(sizes, n_rows).astype(float),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


def fitted(model, frame):
    effects = frame["colour"].map(dict(zip("rgbykw", [1, -2, 0, 3, -1, 6], strict=True)))
    terms = [(frame["x"] - 50) / 7, effects, frame["z"] ** 2 / 4, frame["size"] % 3]
    return clone(model).fit(frame, sum(term.fillna(4) for term in terms))


def pipeline(on_numbers, on_categories, model, **settings):
    steps = (make_pipeline(*on_numbers), ["z", "x"]), (make_pipeline(*on_categories), [1, 3])
    return make_pipeline(make_column_transformer(*steps, **settings), model)


def test_catboosts_ctrs_are_refused():
    frame = table(300, 0).dropna()
    model = cb.CatBoostRegressor(**CAT, cat_features=["colour"]).fit(frame, frame["colour"] < "h")
    with pytest.raises(NotImplementedError, match="CTRs"):
        import_model(model, columns_of(frame))


FOREST = ensemble.RandomForestRegressor(4, random_state=0)
MODE = SimpleImputer(strategy="most_frequent")
ONE_HOT = prep.OneHotEncoder(handle_unknown="ignore")
RARE = {"handle_unknown": "infrequent_if_exist", "min_frequency": 20}
ORDINAL = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
PIPELINES = [
    pipeline([SimpleImputer(), prep.StandardScaler()], [MODE, ONE_HOT], FOREST),
    pipeline([prep.RobustScaler(), SimpleImputer(add_indicator=True)], [ONE_HOT], FOREST),
    pipeline(
        [prep.MinMaxScaler(clip=True)],
        [prep.OneHotEncoder(drop="first", **RARE)],
        FOREST,
        sparse_threshold=0,
    ),
    pipeline([prep.MaxAbsScaler()], [prep.OrdinalEncoder(**ORDINAL, max_categories=4)], FOREST),
    pipeline([prep.StandardScaler()], [ONE_HOT], lgb.LGBMRegressor(**LGB, zero_as_missing=True)),
    pipeline(["passthrough"], [ONE_HOT], xgb.XGBRegressor(**XGB), sparse_threshold=1),
    pipeline([prep.StandardScaler()], [MODE, ONE_HOT], xgb.XGBRegressor(**XGB), sparse_threshold=0),
    pipeline(
        [SimpleImputer(strategy="median")],
        [prep.OrdinalEncoder(**ORDINAL, encoded_missing_value=9)],
        ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[2]),
    ),
    make_pipeline(
        make_column_transformer((ONE_HOT, ["colour"]), ("drop", ["z"]), remainder="passthrough"),
        FOREST,
    ).set_params(columntransformer__sparse_threshold=0),
]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("model", PIPELINES)
def test_pipelines_on_thresholds_gaps_and_unknown_categories(model, dtype):
    frame = table(600, 0, dtype=dtype)
    model, columns = fitted(model, frame), columns_of(frame)
    columns = [msgspec.structs.replace(column, unknown="apart") for column in columns]
    trees = import_model(model, columns)
    new = table(1500, 1, unknown=True)
    new[["x", "z"]] = awkward_rows(trees, [np.nan, 0.0, 1e9, -1e9])[:, [0, 2]]
    new = new.astype({"x": dtype, "z": dtype})
    assert_equal_output(trees, model, as_matrix(columns, new), new)


def test_a_pipeline_may_part_unknown_from_missing_only_if_the_matrix_does():
    frame = table(600, 0)
    columns, new = columns_of(frame), table(600, 1)
    with pytest.raises(NotImplementedError, match="handle_unknown .* 'colour'"):
        import_model(fitted(PIPELINES[0], frame), columns)
    strict = fitted(pipeline([SimpleImputer()], [MODE, prep.OneHotEncoder()], FOREST), frame)
    assert_equal_output(import_model(strict, columns), strict, as_matrix(columns, new), new)


def test_categories_that_the_columns_lack_are_refused():
    frame = table(600, 0)
    with pytest.raises(NotImplementedError, match="'colour' that the rows lack"):
        import_model(fitted(PIPELINES[1], frame), columns_of(frame[frame["colour"] != "r"]))
