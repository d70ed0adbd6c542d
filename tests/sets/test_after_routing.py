import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import gatewise as gw


def test_sets_after_a_routed_classifier_cover_each_route(reloaded):
    X, y = make_classification(
        22_000, 6, n_informative=5, n_redundant=0, n_classes=3, random_state=0
    )
    y = np.array(["red", "green", "blue"])[y]
    train, held, test = np.split(np.arange(len(y)), [2000, 12_000])
    reference = RandomForestClassifier(20, random_state=0)
    model = gw.RoutedClassifier(reference, alpha=0.02, surrogate="boosted").fit(X[train], y[train])
    sets = gw.ConformalSets(classes=model.classes_)
    sets.fit(model.predict_proba(X[held]), y[held], by=model.route(X[held]))

    routed = model.route(X[test])
    members = reloaded(sets).predict(model.predict_proba(X[test]), by=routed)
    found = gw.metrics.coverage_by_group(members, y[test], routed, classes=model.classes_)
    assert 0.1 < routed.mean() < 0.9
    assert found == pytest.approx({False: 0.92, True: 0.92}, abs=0.035)
