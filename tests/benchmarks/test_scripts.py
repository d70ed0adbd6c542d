import importlib
import pkgutil

import pytest

import benchmarks

SCRIPTS = {module.name for module in pkgutil.iter_modules(benchmarks.__path__)}
IN_OTHER_ENVIRONMENTS = {"text_tracer"}


@pytest.mark.parametrize("name", sorted(SCRIPTS - IN_OTHER_ENVIRONMENTS))
def test_a_script_imports_and_says_what_it_measures(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__
