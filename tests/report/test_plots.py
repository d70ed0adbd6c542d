import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import gatewise as gw

matplotlib.use("agg")


@pytest.fixture(scope="module")
def result(regressor, table):
    return gw.compare(regressor, *table(1, 2000))


@pytest.fixture
def ax():
    return Figure().subplots()


def line(ax, label):
    return next(each for each in ax.lines if each.get_label().startswith(label)).get_xydata().T


def test_the_roc_has_the_gates_area_and_the_feasibility_line(result, ax):
    assert gw.plots.roc(result, ax=ax) is ax
    fpr, tpr = line(ax, "gate")
    assert np.trapezoid(tpr, fpr) == pytest.approx(result.feasibility.auc, abs=0.005)
    x, y = line(ax, "feasibility")
    assert y[1] / x[1] == pytest.approx(result.feasibility.required_ratio)


@pytest.mark.parametrize(("plot", "at"), [("share_by_alpha", 0.1), ("share_by_tolerance", 0.7)])
def test_the_curves_rise_and_pass_through_the_measured_point(plot, at, result, ax):
    getattr(gw.plots, plot)(result, ax=ax)
    x, share = line(ax, "best threshold")
    assert (np.diff(share) >= 0).all()
    assert share[0] < share[x == at] == result.gap.hindsight
    assert line(ax, "this router").ravel().tolist() == [at, result.gap.certified]
    assert "uncertified" in ax.get_title("left")


def test_reliability_and_baselines_show_the_measured_figures(result, ax):
    predicted, observed = line(gw.plots.reliability(result, ax=ax), "gate")
    assert observed[-1] == pytest.approx(predicted[-1], abs=0.03)
    point = line(gw.plots.baselines(result, ax=ax), "oracle")
    assert point.ravel().tolist() == [result.gap.oracle, 0]


def test_thinning_keeps_the_worst_window(ax):
    sets = np.ones((100_000, 2), bool)
    sets[54_321:54_331] = False
    x, y = (
        gw.plots.coverage_over_time(sets, np.zeros(100_000), window=10, ax=ax).lines[0].get_data()
    )
    assert len(x) <= 500
    assert (x[y.argmin()], y.min()) == (54_331, 0)


def test_without_axes_a_plot_makes_its_own():
    ax = gw.plots.set_sizes([[1, 0], [1, 1], [0, 1], [0, 1]])
    assert ax.figure is pyplot.gcf()
    assert ax.patches[0].get_data().values.tolist() == [0, 0.75, 0.25]
    pyplot.close(ax.figure)
