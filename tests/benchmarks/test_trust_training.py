from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import ResNetConfig, ResNetForImageClassification

from benchmarks.trust_paper import pathology, splits, training
from benchmarks.trust_paper.backbone import Backbone
from benchmarks.trust_paper.study import Study
from benchmarks.trust_paper.tables import show
from benchmarks.trust_paper.training import Head, Protocol

GATED = Head("evidence-learned")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Return a folder with a small ResNet of random weights."""
    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    ResNetForImageClassification(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def study(camelyon17, tiny):
    protocol = Protocol(batch_size=16, epochs=3, dropout=0.1, linear_rate=0.05, sequence_rate=0.01)
    return Study(splits.camelyon17(camelyon17, 100), "label", tiny, 16, protocol, True, 1)


@pytest.mark.parametrize("head", [Head("linear"), GATED])
def test_the_backbone_trains(study, head):
    (proba,) = study.proba(head, 0, "test")
    assert (proba.argmax(1) == study.splits["test"]["label"]).mean() > 0.9
    trained = study.network(head, 0).backbone.cpu().parameters()
    pairs = zip(trained, study.pretrained().parameters(), strict=True)
    assert not any(torch.equal(new, old) for new, old in pairs)


def test_interrupted_training_goes_on_to_the_same_weights(study, results, monkeypatch):
    whole = study.network(GATED, 0).state_dict()
    next(results.rglob("checkpoint.pt")).unlink()
    augment, calls = training.augment, []

    def failing_once(images):
        calls.append(len(images))
        if len(calls) == 10:
            raise KeyboardInterrupt
        return augment(images)

    monkeypatch.setattr(training, "augment", failing_once)
    with pytest.raises(KeyboardInterrupt):
        study.network(GATED, 0)
    torch.testing.assert_close(study.network(GATED, 0).state_dict(), whole)
    assert len(calls) == 10 + 2 * 7  # seven batches an epoch, and the first epoch is not redone


def test_frozen_features_are_kept_for_their_own_options_only(study, monkeypatch):
    features = study.features("test")
    assert features.shape == (60, 4, 16)
    assert replace(study, pixels=32, _memory={}).features("test").shape == (60, 16, 16)
    monkeypatch.delattr(Backbone, "forward")
    assert torch.equal(replace(study, _memory={}).features("test"), features)


def test_the_pathology_experiment_reports_each_hospital(study, capsys):
    frozen = replace(study, train_backbone=False)
    ((found,),) = frozen.measure(pathology.by_group, {"gated": GATED}).values()
    shares = [found["online"][f"hospital {number}"] for number in range(1, 6)]
    assert found["online"]["Worst group"] == min(shares) >= found["online"]["Worst cell"]
    show("Coverage", {"online": [found["online"]] * 2})
    assert f"| online | {shares[0]:.3f} ± 0.000 |" in capsys.readouterr().out


def test_augmentation_shifts_and_mirrors():
    images = torch.zeros(400, 12, 12, 3, dtype=torch.uint8)
    images[:, 5, 4] = 255
    torch.manual_seed(0)
    _, rows, columns = np.nonzero(training.augment(images)[..., 0].numpy())
    assert len(rows) == 400
    assert (set(rows), set(columns)) == (set(range(1, 10)), set(range(12)))
