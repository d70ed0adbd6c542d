from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestRegressor

import gatewise as gw

NAME = '<img src=x onerror="alert(1)">'
LEVELS = ["plain", "</td><script>alert(1)</script>", r"$\frac{ & {{ 7*7 }}$ 東京"]


class Document(HTMLParser):
    """A page as a browser reads it: its text, tags and attributes."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.attributes = "", [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tmp_path):
    from gatewise.report.page import write_report

    def write(*arguments, **options):
        page = write_report(*arguments, path=tmp_path / "report.html", **options)
        return page, Document((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


@pytest.fixture(scope="session")
def awkward():
    """A column name and three values that would be markup, or a formula, if they were not text."""
    return NAME, LEVELS


@pytest.fixture(scope="session")
def table():
    def make(seed, n_rows):
        rng = np.random.default_rng(seed)
        x, level, rooms = (
            rng.random(n_rows),
            rng.integers(3, size=n_rows),
            rng.integers(1, 5, n_rows),
        )
        gapped = np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows))
        X = pl.DataFrame({"x": x, NAME: np.array(LEVELS)[level], "rooms": rooms, "gapped": gapped})
        return X, 10 * x + 3 * level + rooms + 4 * np.isnan(gapped) + rng.normal(0, 0.2, n_rows)

    return make


@pytest.fixture(scope="session")
def regressor(table):
    forest = RandomForestRegressor(10)
    options = {"surrogate": "tree", "gate": "linear", "synthetic_budget": 0}
    return gw.RoutedRegressor(forest, tolerance=0.7, **options).fit(*table(0, 1200))
