"""`gw.compile` gives each library's own answers, from the model alone."""

import pickle
import subprocess
import sys

import catboost as cb
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn import ensemble, linear_model, neighbors
from sklearn import preprocessing as prep
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import gatewise as gw
from gatewise.runtime.predictors import Compiled

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
XGB = {"n_estimators": 8, "n_jobs": 1, "enable_categorical": True}
CAT = {"iterations": 8, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
COLOURS = ["red", "green", "blue", "grey"]


def table(n_rows=600, seed=0, colours=COLOURS):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "unit price": rng.normal(size=n_rows),
            "colour": pd.Categorical(rng.choice(colours, n_rows), colours),
            "size": pd.Categorical(rng.choice([30, 10, 20], n_rows), [30, 10, 20]),
        }
    )
    signal = X["unit price"] + 2 * (X["colour"] == "blue") - (X["size"] == 10)
    return X.mask(rng.random(X.shape) < 0.1), signal.to_numpy()


def assert_same(fast, model, X, given=None):
    given = X if given is None else given
    expected = model.inplace_predict(X) if isinstance(model, xgb.Booster) else model.predict(X)
    found = fast.predict(given)
    if fast.classes_ is None:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    else:
        assert found.tolist() == expected.ravel().tolist()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(fast.predict_proba(given), model.predict_proba(X), atol=1e-6)


def trained(model, X, signal, n_classes):
    edges = np.quantile(signal, np.arange(1, n_classes) / max(n_classes, 1))
    y = np.digitize(signal, edges) if n_classes else signal
    named = n_classes and not isinstance(model, xgb.XGBModel)
    return model.fit(X, np.array(["lo", "mid", "hi"])[y] if named else y)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (lgb.LGBMRegressor(**LGB), 0),
        (lgb.LGBMClassifier(**LGB), 2),
        (lgb.LGBMClassifier(**LGB), 3),
        (xgb.XGBRegressor(**XGB), 0),
        (xgb.XGBClassifier(**XGB), 2),
        (xgb.XGBClassifier(**XGB, objective="multi:softmax"), 3),
        (ensemble.HistGradientBoostingClassifier(max_iter=8), 3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_frames_with_categories_in_every_container_and_from_a_file(model, n_classes, tmp_path):
    model, (X, _) = trained(model, *table(), n_classes), table(seed=1)
    fast = gw.compile(model)
    gw.save(fast, tmp_path / "m.gw")
    as_polars = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    for each in (fast, gw.load(tmp_path / "m.gw"), pickle.loads(pickle.dumps(fast))):
        for given in (X, X.iloc[:, ::-1].assign(id="a"), as_polars, X.to_numpy(object)):
            assert_same(each, model, X, given)
    assert len(fast.predict(X[:0])) == 0
    if booster := getattr(model, "booster_", None) or getattr(model, "_Booster", None):
        assert_same(gw.compile(booster), booster, X)


def test_a_bare_booster_answers_as_it_does_itself_and_takes_codes():
    X, signal = table()
    booster = trained(lgb.LGBMClassifier(**LGB), X, signal, 2).booster_
    fast = gw.compile(booster)
    codes = np.c_[X["unit price"], X["colour"].cat.codes, X["size"].cat.codes]
    codes[:, 1:][codes[:, 1:] < 0] = np.nan
    assert_same(fast, booster, codes)
    np.testing.assert_allclose(fast.predict_proba(X)[:, 1], booster.predict(X))
    assert fast.categories_ == {"colour": tuple(COLOURS), "size": (30, 10, 20)}
    with pytest.raises(ValueError, match="'size' must hold NaN or a place .* got 30"):
        fast.predict(np.array([[0.0, 1, 30]]))
    assert_same(fast, booster, table(seed=1, colours=["pink", *COLOURS])[0])


def pipeline(encoder, last):
    numbers = make_pipeline(SimpleImputer(), prep.StandardScaler())
    colours = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
    return make_pipeline(
        make_column_transformer((numbers, ["unit price"]), (colours, ["colour"])), last
    )


def plain(X):
    return X.astype({"colour": object, "size": float}).assign(note="unread")


@pytest.mark.parametrize(
    "encoder",
    [
        prep.OneHotEncoder(handle_unknown="ignore"),
        prep.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    ],
)
def test_a_pipeline_tells_unknown_categories_from_missing_ones(encoder):
    X, signal = table(1500)
    last = ensemble.GradientBoostingRegressor(n_estimators=20)
    model = pipeline(encoder, last).fit(plain(X), signal)
    new = plain(table(seed=1, colours=["pink", *COLOURS])[0])
    fast = gw.compile(model)
    assert fast.feature_names_in_.tolist() == ["unit price", "colour"]
    assert_same(fast, model, new)

    rows = plain(table(1500, seed=2, colours=COLOURS[1:])[0]).drop(columns="note").assign(note=0)
    for reference in (model, fast):
        routed = gw.RoutedRegressor(reference, tolerance=1, synthetic_budget=0).fit(rows)
        assert isinstance(routed.reference_, Compiled)
        np.testing.assert_allclose(routed.reference_.predict(new.assign(note=0)), fast.predict(new))


def test_what_the_model_refuses_is_refused():
    X, signal = table()
    fast = gw.compile(
        pipeline(prep.OneHotEncoder(), lgb.LGBMRegressor(**LGB)).fit(plain(X), signal)
    )
    with pytest.raises(ValueError, match="'colour' holds 'pink'"):
        fast.predict(plain(table(colours=["pink"])[0]))
    steps = make_column_transformer((SimpleImputer(), [0]), remainder="passthrough")
    model = make_pipeline(steps, ensemble.GradientBoostingRegressor(n_estimators=2))
    fast = gw.compile(model.fit(np.c_[X["unit price"], signal], signal))
    assert_same(fast, model, np.array([[np.nan, 1.0]]))
    with pytest.raises(ValueError, match="missing values, and column 'x1'"):
        fast.predict([[1.0, np.nan]])
    assert not hasattr(fast, "predict_proba")


def test_example_rows_supply_the_categories_that_a_model_does_not_name():
    X, signal = table()
    ordered = X.assign(size=X["size"].cat.as_ordered())
    texts = X.dropna().astype({"colour": str, "size": int})
    for model, rows in [
        (lgb.LGBMRegressor(**LGB).fit(ordered, signal), ordered),
        (xgb.XGBRegressor(**XGB).fit(X, signal).get_booster()[:4], X),
        (
            cb.CatBoostRegressor(**CAT, cat_features=["colour"], one_hot_max_size=9).fit(
                texts, signal[texts.index]
            ),
            texts,
        ),
    ]:
        with pytest.raises(ValueError, match="categories.*`example`"):
            gw.compile(model)
        assert_same(gw.compile(model, rows), model, rows)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lgb.LGBMRegressor(**LGB, linear_tree=True), "exactly: linear_tree"),
        (neighbors.KNeighborsRegressor(), "exactly: a KNeighborsRegressor"),
        (make_pipeline(PCA(), lgb.LGBMRegressor(**LGB)), "exactly: a PCA in a pipeline"),
        (make_pipeline(SimpleImputer(), linear_model.Ridge()), "exactly: a linear model behind"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match="not trained yet"):
        gw.compile(model)
    with pytest.raises(ValueError, match=message):
        gw.compile(model.fit(np.random.default_rng(0).random((99, 2)), np.arange(99)))


def test_margins_keep_the_models_own_labels():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    y = (X[:, 0] + np.random.default_rng(1).logistic(size=3000) > 0).astype(int)
    model = xgb.XGBClassifier(**XGB, objective="binary:logitraw").fit(X, y)
    margins = model.get_booster().inplace_predict(X)
    assert gw.compile(model).predict(X).tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(gw.compile(model.get_booster()).predict(X), margins, atol=1e-6)
    for reference, labels in [(model, margins > 0.5), (model.get_booster(), margins > 0)]:
        for each in (reference, gw.compile(reference)):
            routed = gw.RoutedClassifier(each, alpha=0.1, synthetic_budget=0).fit(X, y)
            assert isinstance(routed.reference_, Compiled)
            assert (routed.reference_.predict(X) == labels).all()


@pytest.mark.parametrize(
    ("model", "name", "options"),
    [
        (lgb.LGBMClassifier(**LGB), "m.txt", {}),
        (xgb.XGBClassifier(**XGB), "m.json", {}),
        (xgb.XGBRegressor(**XGB), "m.ubj", {}),
        (cb.CatBoostClassifier(**CAT), "m.cbm", {}),
        (cb.CatBoostRegressor(**CAT), "m.json", {"format": "json"}),
    ],
)
def test_native_files_whole_and_cut_short(model, name, options, tmp_path):
    X, path = np.random.default_rng(0).normal(size=(300, 3)), tmp_path / name
    model = getattr(model.fit(X, (X[:, 0] > 0) * 1), "booster_", model)
    model.save_model(str(path), **options)
    assert_same(gw.compile(path), model, X)
    content = path.read_bytes()
    if name == "m.txt":
        path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
        assert_same(gw.compile(path), model, X)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(gw.errors.FileFormatError, match="cannot read"):
        gw.compile(path)
    path.write_bytes(pickle.dumps(model))
    with pytest.raises(gw.errors.FileFormatError, match="not a file that"):
        gw.compile(path)


def test_a_stored_model_runs_without_its_library(tmp_path):
    model = lgb.LGBMRegressor(**LGB).fit(*table())
    gw.save(gw.compile(model), tmp_path / "m.gw")
    code = (
        "import sys; sys.modules.update(sklearn=None, lightgbm=None, pandas=None); import gatewise;"
        "print(gatewise.load('m.gw').predict([[0.5, 'blue', 10]])[0])"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    row = table()[0][:1].copy()
    row.iloc[0] = [0.5, "blue", 10]
    assert float(run.stdout or run.stderr) == pytest.approx(model.predict(row)[0])


@pytest.mark.parametrize("share", [0.2, 0.6])
def test_none_that_an_imputer_leaves_is_not_taken_for_a_gap(share):
    rng = np.random.default_rng(0)
    cells = np.where(rng.random(900) < share, None, rng.choice(["a", "b"], 900))
    X = pd.DataFrame({"unit price": rng.normal(size=900), "colour": pd.Series(cells, dtype=object)})
    model = pipeline(prep.OneHotEncoder(handle_unknown="ignore"), lgb.LGBMRegressor(**LGB))
    model.fit(X, X["colour"].isna())
    with pytest.raises(ValueError, match="None as a category of 'colour'"):
        gw.compile(model)
    as_nan = clone(model).fit(X.fillna(np.nan), X["colour"] == "a")
    for each in (model, as_nan):
        routed = gw.RoutedRegressor(each, tolerance=1, synthetic_budget=0).fit(X)
        np.testing.assert_allclose(routed.reference_.predict(X), each.predict(X))


def test_lightgbms_categories_are_not_given_to_another_column():
    X, signal = table()
    X = X.drop(columns="colour").assign(floor=np.arange(len(X)) % 3)
    model = lgb.LGBMRegressor(**LGB).fit(X, signal, categorical_feature=["floor"])
    with pytest.raises(ValueError, match="does not name.*`example`"):
        gw.compile(model)
    assert_same(gw.compile(model, X), model, X)


def test_types_that_the_library_reads_in_its_own_way_are_refused_or_followed():
    X, signal = table()
    numbers = X[["unit price", "size"]].astype(float)
    with pytest.raises(ValueError, match="'x1' is of type category"):
        gw.compile(lgb.LGBMRegressor(**LGB).fit(numbers.to_numpy(), signal)).predict(X[[*numbers]])
    narrow = numbers.fillna(0).round(1).astype({"unit price": "float32", "size": "int8"})
    model = make_pipeline(prep.StandardScaler(), xgb.XGBRegressor(**XGB)).fit(narrow, signal)
    for rows in (narrow, pl.from_pandas(narrow), narrow.to_numpy()):
        with pytest.raises(ValueError, match="'unit price' is of type float32"):
            gw.compile(model).predict(rows)
    assert_same(gw.compile(model, narrow), model, narrow)


def test_a_category_that_is_spelled_otherwise_is_unknown_as_in_the_library():
    model = lgb.LGBMRegressor(**LGB).fit(*table())
    new = table(colours=["blue ", "blue", "Blue"])[0]
    assert_same(gw.compile(model), model, new)


def test_references_with_categories_are_compiled_for_routing():
    X, signal = table(1500)
    texts = X.dropna().astype({"colour": str, "size": int})
    settings = {**CAT, "cat_features": ["colour"], "one_hot_max_size": 9}
    booster = lgb.LGBMRegressor(**LGB).fit(X, signal)
    codes = np.c_[texts["unit price"], X.dropna()["colour"].cat.codes, X.dropna()["size"].cat.codes]
    for reference, rows in [
        (cb.CatBoostRegressor(**settings).fit(texts, signal[texts.index]), texts),
        (gw.compile(booster), codes),
    ]:
        routed = gw.RoutedRegressor(reference, tolerance=1, surrogate="early_exit").fit(rows)
        np.testing.assert_allclose(routed.reference_.predict(rows), reference.predict(rows))


def test_a_ranker_compiles():
    X = np.random.default_rng(0).random((200, 2))
    model = lgb.LGBMRanker(**LGB).fit(X, (4 * X[:, 0]).astype(int), group=[50] * 4)
    assert_same(gw.compile(model), model, X)
