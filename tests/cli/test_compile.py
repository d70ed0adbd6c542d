import catboost as cb
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb

import gatewise as gw


def flats(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "floor area": rng.uniform(20, 200, n_rows).round(1),
            "town": pd.Categorical(rng.choice(["Oslo", "Bern", "Köln"], n_rows)),
            "rooms": pd.Categorical(rng.choice([5, 1, 3], n_rows)),
            "lift": rng.random(n_rows) < 0.5,
        }
    )
    price = X["floor area"] + 60 * (X["town"] == "Bern") + 30 * (X["rooms"] == 3) + 9 * X["lift"]
    return X, np.where(price + rng.normal(0, 20, n_rows) > 150, "dear", "cheap")


def write(name, X, **more):
    X.iloc[:, ::-1].assign(id=[f"f{n}" for n in range(len(X))], **more).to_csv(name, index=False)


def test_a_native_file_is_compiled_and_predicts(run):
    (X, y), (new, _) = flats(900), flats(50, seed=1)
    booster = lgb.LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1).fit(X, y).booster_
    booster.save_model("model.txt")
    write("new.csv", new)
    assert "9 trees" in run("compile model.txt --example new.csv -o m.gw")
    assert run("predict m.gw new.csv --id id -o out.csv") == "Wrote 50 rows to out.csv.\n"
    out = pl.read_csv("out.csv")
    assert out.columns == ["id", "prediction"]
    np.testing.assert_allclose(out["prediction"], booster.predict(new))
    assert "Features: floor area, town" in run("inspect m.gw")
    for line in ("report m.gw new.csv -o r.html", "select m.gw 0.1"):
        assert "routes nothing" in run(line, status=2)
    assert "not a file that" in run("compile new.csv -o m.gw", status=2)


def test_names_that_xgboost_garbles_come_from_the_example(run):
    X, y = flats(900)
    model = xgb.XGBClassifier(n_estimators=9, n_jobs=1, enable_categorical=True).fit(X, y == "dear")
    model.save_model("model.ubj")
    write("new.csv", X.rename(columns=str.upper))
    assert "--example" in run("compile model.ubj -o m.gw", status=2)
    run("compile model.ubj --example new.csv -o m.gw")
    run("predict m.gw new.csv --probabilities -o out.csv")
    out = pl.read_csv("out.csv")
    assert out["prediction"].to_list() == model.predict(X).tolist()
    np.testing.assert_allclose(out["probability_1"], model.predict_proba(X)[:, 1], atol=1e-6)


def test_a_model_without_names_reads_the_features_in_their_given_order(run):
    X, y = flats(300)
    numbers = X[["floor area", "lift"]].set_axis(["area", "lift"], axis=1).astype(float)
    model = cb.CatBoostClassifier(9, verbose=0, allow_writing_files=False, thread_count=1)
    model.fit(numbers.to_numpy(), y).save_model("model.cbm")
    write("new.csv", numbers)
    assert "takes 2 columns" in run("compile model.cbm --example new.csv -o m.gw", status=2)
    run("compile model.cbm --example new.csv --features area lift -o m.gw")
    run("predict m.gw new.csv -o out.csv")
    assert (
        pl.read_csv("out.csv")["prediction"].to_list() == model.predict(numbers.to_numpy()).tolist()
    )


@pytest.mark.parametrize("target", ["", "--target dear"])
def test_fit_takes_a_native_file_as_the_reference(run, target):
    (X, y), (fresh, truth), (new, _) = flats(3000), flats(3000, seed=1), flats(500, seed=2)
    settings = {"n_estimators": 600, "learning_rate": 0.02, "verbose": -1, "n_jobs": 1}
    model = lgb.LGBMClassifier(**settings).fit(X, (y == "dear") * 1)
    model.booster_.save_model("model.txt")
    write("fresh.csv", fresh, dear=(truth == "dear") * 1)
    write("new.csv", new)
    assert run(f"fit fresh.csv --reference model.txt {target} -o model.txt", status=2)
    printed = run(f"fit fresh.csv --reference model.txt {target} --surrogate early_exit -o m.gw")
    assert "early exit, after about" in printed
    run("predict m.gw new.csv -o out.csv")
    out = pl.read_csv("out.csv")
    assert out["routed"].mean() > 0.8
    assert (out["prediction"].to_numpy() == model.predict(new)).mean() > 0.95
    assert (gw.load("m.gw").reference_.predict(new) == model.predict(new)).all()


def test_truth_values_are_read_without_an_example(run):
    X, y = flats(300)
    X = X.drop(columns="town")
    model = xgb.XGBRegressor(n_estimators=30, n_jobs=1, enable_categorical=True).fit(X, y == "dear")
    model.save_model("model.json")
    write("new.csv", X)
    run("compile model.json -o m.gw")
    run("predict m.gw new.csv -o out.csv")
    np.testing.assert_allclose(pl.read_csv("out.csv")["prediction"], model.predict(X), atol=1e-6)
