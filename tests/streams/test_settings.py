import json

import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.settings import Settings, load_settings


@pytest.fixture(autouse=True)
def toml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "evenhand.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_flags_beat_the_environment_which_beats_the_file(toml, monkeypatch, encoding):
    toml.write_text('name = "file"\nwait = 1\nrecent = 1\n[features]\nlog = ["é"]\n', encoding)
    monkeypatch.setenv("EVENHAND_NAME", "environment")
    monkeypatch.setenv("EVENHAND_WAIT", "2")
    settings = load_settings(name="flag", broker=None)
    assert (settings.name, settings.wait, settings.recent) == ("flag", 2, 1)
    assert settings.features.log == ("é",)


def test_lists_in_the_environment(monkeypatch):
    monkeypatch.setenv("EVENHAND_POLICY", "main=linucb:alpha=1,ridge=4 ucb")
    monkeypatch.setenv("EVENHAND_ARMS", "a,b 'c d'")
    monkeypatch.setenv("EVENHAND_SERVICE_HOST", "set by Kubernetes")
    settings = load_settings()
    assert settings.policy == ("main=linucb:alpha=1,ridge=4", "ucb")
    assert settings.arms == ("a", "b", "c d")


def test_rules_and_rewards_read_alike_from_the_file_and_the_environment(toml, monkeypatch):
    plain = {"max_arms": 20_000, "max_shows": 1, "skip_rewarded": True, "aggregate": "sum"}
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in plain.items())
    toml.write_text(f"{lines}[reward_events]\nclick = 0.2\nbuy = 1\n")
    wanted = Settings(**plain, reward_events={"click": 0.2, "buy": 1})
    assert load_settings() == wanted
    toml.unlink()
    for name, value in (plain | {"reward_events": "click=0.2, buy=1"}).items():
        monkeypatch.setenv(f"EVENHAND_{name.upper()}", str(value).lower())
    assert load_settings() == wanted


def test_integer_arms_are_their_text(toml):
    toml.write_text("arms = [1, 2]")
    assert load_settings().arms == ("1", "2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("wiat = 3", "did you mean 'wait'"),
        ("wait = -3", "wait"),
        ("wait = nan", "wait"),
        ('settle = "afterwait"', "choose from on-reward, after-wait"),
        ('name = "a b"', "name 'a b'"),
        ('broker = "localhost"', "HOST:PORT"),
        ('broker = "PLAINTEXT://localhost:9092"', "HOST:PORT"),
        ('broker = "localhost:99092"', "HOST:PORT"),
        ("default_reward = 2", "default_reward"),
        ("model_memory = inf", "model_memory"),  # a manifest could not be read back with it
        ('arms = ""', "arms takes"),
        ("[features]\nignor = []", "did you mean 'ignore'"),
        ("[features]\nwait = 3", r"move wait above the line \[features\]"),
        ("[reward_events]\nbuy = 1\nmax_shows = 1", r"max_shows above the line \[reward_events\]"),
        ("[reward_events]\nbuy = 5", r"gives 'buy' 5.0, outside \[0.0, 1.0\]"),
        ('aggregate = "total"', "choose from first, sum, max"),
        ("wait = ", "cannot read the settings"),
        ("wait = 1\nseed =\xa01", r"line 2, column 7\); replace the no-break space"),
        ("name = “shop”", "replace the curly quotes"),
        ("```toml\nwait = 1\n```", "remove the backticks"),
    ],
)
def test_a_mistake_is_named(toml, text, cause):
    toml.write_text(text, "utf-8")
    with pytest.raises(InvalidInput, match=cause):
        load_settings()


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("EVENHAND_BROKERS", "kafka:9092")
    with pytest.raises(InvalidInput, match="did you mean 'EVENHAND_BROKER'"):
        load_settings()


def test_a_variable_written_as_json_does_not_become_arms_with_brackets(monkeypatch):
    monkeypatch.setenv("EVENHAND_ARMS", '["tea", "jam"]')
    with pytest.raises(InvalidInput, match="no brackets"):
        load_settings()


def test_secrets_are_not_shown():
    assert "hunter2" not in repr(load_settings(sasl_password="hunter2", api_key="hunter2"))
