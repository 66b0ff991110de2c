"""Settings for every role: flags first, then `EVENHAND_*`, then `evenhand.toml`."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from evenhand.bandits.catalogue.change import DEFAULT_MAX_ARMS, MaxArms
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.features import SURROGATE, FeatureRules
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rewards import Aggregate, check_reward_events
from evenhand.bandits.metrics.measures import UnservedRule

Seconds = Annotated[float, Meta(gt=0, le=30 * 86_400)]

_PREFIX = "EVENHAND_"
_NOT_SETTINGS = {"config", "data", "cache"}  # variables that say where files are
_LISTS = {"policy", "arms", "segments", "reward_range"}
_ANY_BYTES = {"api_key", "ssl_cafile", "ssl_certfile", "ssl_keyfile"}  # need not be UTF-8
_SECRETS = {"sasl_password", "api_key"}
_PASTED = {
    "\xa0": "replace the no-break space there with a plain one",
    "`": "remove the backticks",
    **dict.fromkeys("“”„‘’", 'replace the curly quotes with "'),
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """One name's settings. `docs/settings.md` describes each."""

    name: str = "evenhand"
    broker: str = "127.0.0.1:9092"
    patience: Seconds = 5.0  # for the broker, and for a replay's workers and oracle, to appear
    # None adopts the count of existing topics, and creates new ones with DEFAULT_PARTITIONS.
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None

    policy: Annotated[tuple[str, ...], Meta(min_length=1)] = ("personal",)
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    arms: tuple[str, ...] = ()
    closed_catalogue: bool = False
    max_arms: MaxArms = DEFAULT_MAX_ARMS
    max_shows: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    skip_rewarded: bool = False
    features: FeatureRules = FeatureRules()
    max_columns: Annotated[int, Meta(ge=1, le=1024)] = 256
    model_memory: Annotated[float, Meta(gt=0, le=1e9)] = 2048.0  # MiB; a manifest cannot hold inf

    wait: Seconds = 600.0
    settle: Literal["on-reward", "after-wait"] = "on-reward"
    default_reward: float | None = None  # None is the bottom of the range
    reward_range: tuple[float, float] = (0.0, 1.0)
    aggregate: Aggregate = "first"
    reward_events: dict[str, float] = {}

    snapshot_interval: Seconds = 1.0
    session_timeout: Annotated[float, Meta(ge=1, le=300)] = 6.0

    recent: Seconds = 300.0
    segments: Annotated[tuple[str, ...], Meta(max_length=8)] = ()
    unserved_rewards: Annotated[float, Meta(gt=0, le=1e9)] = 3.0
    unserved_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.125

    host: str = "127.0.0.1"
    api_key: str | None = None
    decision_timeout: Seconds = 0.5
    user_feature: str | None = None

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", self.name):
            raise ValueError(
                f"name {self.name!r} must be 1 to 200 letters a-z, digits, '.', '_' and '-', "
                "starting with a letter or a digit"
            )
        for server in self.broker.split(","):
            address = re.fullmatch(r"[^\s/]+:([0-9]{1,5})", server.strip())
            if not address or int(address[1]) > 65535:
                raise ValueError(f"broker must be HOST:PORT, got {self.broker!r}")
        low, high = self.reward_range
        if not -1e12 <= low < high <= 1e12:
            raise ValueError(f"reward_range must be [low, high], got [{low}, {high}]")
        if self.default_reward is not None and not low <= self.default_reward <= high:
            raise ValueError(f"default_reward {self.default_reward} is outside [{low}, {high}]")
        check_reward_events(self.reward_events, low, high)
        if "SASL" in self.security_protocol and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{self.security_protocol} needs sasl_username and sasl_password")

    def unserved_rule(self) -> UnservedRule:
        return UnservedRule(self.unserved_rewards, self.unserved_fraction)

    def __repr__(self) -> str:
        shown = msgspec.structs.asdict(self) | dict.fromkeys(_SECRETS, "...")
        return f"Settings({shown})"


def load_settings(defaults: Mapping[str, Any] | None = None, /, **flags: Any) -> Settings:
    """Combine the sources. A flag that is None or an empty list was not given."""
    given = {name: value for name, value in flags.items() if value is not None and value != []}
    _check_tables(from_file := _from_file())
    values = {**(defaults or {}), **from_file, **_from_environment(), **given}
    for name, value in values.items():
        if name not in Settings.__struct_fields__:
            raise unknown("setting", name, Settings.__struct_fields__)
        if name in _LISTS and isinstance(value, str):
            values[name] = [value]
    if isinstance(arms := values.get("arms"), list | tuple):
        values["arms"] = [as_id(arm, "arms") for arm in arms]
    if isinstance(features := values.get("features"), dict):
        _check_feature_names(features)
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad setting: {_explain(str(error))}") from None


def _check_tables(values: Mapping[str, Any]) -> None:
    """A setting that is added at the end of a file becomes part of the last table."""
    for table in ("features", "reward_events"):
        for name in values[table] if isinstance(values.get(table), dict) else ():
            if name in Settings.__struct_fields__:
                raise InvalidInput(f"bad setting: move {name} above the line [{table}]")


def _check_feature_names(features: Mapping[str, Any]) -> None:
    for name in features:
        if name not in FeatureRules.__struct_fields__:
            raise unknown("[features] setting", name, FeatureRules.__struct_fields__)


def _explain(message: str) -> str:
    problem, _, path = message.partition(" - at `$.")
    name = path.rstrip("`")
    choices = getattr(Settings.__annotations__.get(name), "__args__", ())
    if "enum" in problem and choices:
        problem += f"; choose from {', '.join(choices)}"
    return f"{name}: {problem}" if name else problem


def _from_file() -> dict[str, Any]:
    named = os.environ.get(f"{_PREFIX}CONFIG")
    path = Path(named or "evenhand.toml")
    if not named and not path.exists():
        return {}
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))  # PowerShell's `>` writes UTF-16
        return tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        remedy = "; save it as UTF-8" * isinstance(error, UnicodeError)
        if isinstance(error, tomllib.TOMLDecodeError):
            remedy = _name_pasted(text, str(error))
        raise InvalidInput(f"cannot read the settings in {path}: {error}{remedy}") from None


def _name_pasted(text: str, error: str) -> str:
    """Name what a web page left at the fault. The line is not shown, as it may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return f"; {_PASTED[character]}" if character in _PASTED else ""


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    known = [*Settings.__struct_fields__, *_NOT_SETTINGS]
    for variable, text in os.environ.items():
        name = variable.removeprefix(_PREFIX).lower()
        if not variable.startswith(_PREFIX) or name in _NOT_SETTINGS or not text:
            continue
        if name in known:
            if name not in _ANY_BYTES and SURROGATE.search(text):
                raise InvalidInput(f"{variable} is not valid UTF-8")
            values[name] = _split(variable, text) if name in _LISTS else text
            if name == "reward_events":
                values[name] = _pairs(variable, text)
        # Only near misses are mistakes: Kubernetes sets EVENHAND_SERVICE_HOST and the like.
        elif get_close_matches(name, known, cutoff=0.8):
            raise unknown("setting", variable, (_PREFIX + name.upper() for name in known))
    return values


def _pairs(variable: str, text: str) -> dict[str, str]:
    pairs = [word.rpartition("=") for word in _split(variable, text)]
    if not all(name for name, _, _ in pairs):
        raise InvalidInput(f"{variable} takes pairs such as click=0.2 buy=1, got {text!r:.60}")
    return {name: value for name, _, value in pairs}


def _split(variable: str, text: str) -> list[str]:
    if text.lstrip().startswith("["):
        raise InvalidInput(f"{variable} takes words separated by spaces, with no brackets")
    try:
        # Commas belong to a policy's parameters; anywhere else they separate, as spaces do.
        words = shlex.shlex(text, posix=True)
        words.whitespace += "" if variable.endswith("POLICY") else ","
        words.whitespace_split, words.commenters = True, ""
        return list(words)
    except ValueError as error:
        raise InvalidInput(f"cannot read {variable}: {error}") from None
