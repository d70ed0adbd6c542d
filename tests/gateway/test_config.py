import pytest

from gatewise.cli import main
from gatewise.gateway.config import read_config
from gatewise.gateway.prices import Usage


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max_drop = 0.1", "max_drop = 2", "routes.large.max_drop: Expected 'float' < 1"),
        ("max_drop = 0.1", "maxdrop = 0.1", "routes.large: contains unknown field 'maxdrop'"),
        ("max_drop = 0.1", "max_drop = 0,1", "line 20"),
        ('["small"]', '["tiny"]', "routes.large.cheap must be one of 'large'"),
        ('["small"]', '["large"]', "not the reference"),
        ('["small"]', '"small"', "routes.large.cheap: Expected 'array'"),
        ('judge = "exact"', "", "routes.large.judge is needed"),
        ('judge = "exact"', 'judge = "exact"\nrubric = "a"', "routes.large.rubric"),
        ('judge = "exact"', 'judge = "exact"\nfile = "no.gw"', "routes.large.file: There is no"),
        ("[routes.large]", "[routes.gpt-4.1]", "A name with a dot needs quotes"),
        ("sample = 1.0", "sample = 20", "learning.sample"),
        ("sample = 1.0", "daily_budget = nan", "learning.daily_budget"),
        ("[learning]", "[learnign]", "unknown field 'learnign'"),
        ("input = 2.5", "input = -1", "models.large.price.input"),
        ("price = { input = 2.5, output = 10 }", "", "models.large.price is needed"),
        ('model = "large"', 'model = "large"\nkey_env = "sk-secret"', "models.large.key_env"),
        ("http://", "http://me:sk-secret@", "models.large.url must hold no user"),
        ("http://", "", "models.large.url must be a base URL"),
    ],
)
def test_a_bad_file_is_refused_with_the_key_and_the_cause(write_config, capsys, old, new, cause):
    config = write_config()
    config.write_text(config.read_text().replace(old, new, 1))
    assert main(["gateway", str(config), "--port", "0"]) == 2
    message = capsys.readouterr().err
    assert (cause in message, "sk-secret" in message) == (True, False), message
    assert not config.with_suffix(".ledger").exists()


def test_a_file_is_only_served_on_the_models_of_its_log(write_config, routers, capsys, from_file):
    file, renamed = str(routers / "prompts.gw"), {"model": "medium"}
    assert (
        main(
            [
                "gateway",
                str(write_config(max_drop=None, file=file, models={"small": renamed})),
                "--port=0",
            ]
        )
        == 2
    )
    assert "set models.small.logged_as to 'small'" in capsys.readouterr().err
    assert main(["gateway", str(write_config(file=str(routers / "cascade.gw"))), "--port=0"]) == 2
    assert "models.small.confidence" in capsys.readouterr().err
    assert main(["gateway", str(write_config(file=file, alpha=0.01)), "--port=0"]) == 2
    assert "The route has alpha = 0.01, and the file only" in capsys.readouterr().err
    gateway = from_file(models={"small": renamed | {"logged_as": "small"}})
    assert gateway.ask().json()["model"] == "medium"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_as_windows_saves_it(write_config, encoding):
    config = write_config(judge="arbiter", rubric="RUBRIC")
    text = config.read_text().replace("RUBRIC", "Café – naïve")
    config.write_text(text, encoding, newline="\r\n")
    assert read_config(config).routes["large"].rubric == "Café – naïve"


def test_a_price_is_looked_up_with_its_cached_tokens(write_config):
    config = write_config(models={"large": {"model": "gpt-4o"}})
    config.write_text(config.read_text().replace("price = { input = 2.5, output = 10 }", ""))
    counts = {"prompt_tokens": 3000, "prompt_tokens_details": {"cached_tokens": 2000}, "n": 100}
    cost = (
        read_config(config).endpoint("large").cost_of(Usage.of_openai(counts, "prompt_tokens", "n"))
    )
    assert cost == pytest.approx((1000 * 2.5 + 2000 * 1.25 + 100 * 10) / 1e6)
