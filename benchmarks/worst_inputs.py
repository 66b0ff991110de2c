"""What the worst events at the size limit cost to parse, as ratios to sound ones of that size.

    python -m benchmarks.worst_inputs

Each parser has two sound inputs: a typical one, and the one that packs in the most values. Times
are CPU time, once the catalogue holds the event's arms and columns.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, repeat

from evenhand.agents.gateway import personalizer
from evenhand.agents.gateway.middleware import decode_body
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.inputs.rewards import rewards_by_slot, scale_reward
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.streams.events import MAX_EVENT_BYTES, decode_context, decode_feedback, encode

Parser = Callable[[bytes], None]

ROOM = MAX_EVENT_BYTES - 200  # a rank body grows a little as it becomes a context
LONG_KEY = "k" * 100_000
SHOWN = [f"{number:x>256}" for number in range(256)]


def filled(template: str, items: str | Iterable[str], separator: str = ",") -> bytes:
    """Replace the `@` with as many items as fit."""
    room, taken = ROOM - len(template.encode()), []
    for item in repeat(items) if isinstance(items, str) else items:
        if (room := room - len(item.encode()) - len(separator)) < 0:
            break
        taken.append(item)
    return template.replace("@", separator.join(taken)).encode()


def numbered(template: str) -> Iterator[str]:
    return (template.replace("#", str(number)) for number in count())


def feature_cases(features: str) -> dict[str, bytes]:
    """Fill an event whose `@` stands for the members of its features."""

    def case(template: str, items: str | Iterable[str], separator: str = ",") -> bytes:
        return filled(features.replace("@", template), items, separator)

    return {
        "typical": case("@", numbered('"count_#":0.25,"city_#":"Angers"')),
        "densest": case('"v":[@]', "1"),
        "long key over numbers": case(f'"{LONG_KEY}":[@]', "1"),
        "long key over strings": case(f'"{LONG_KEY}":[@]', '""'),
        "long key over objects": case(f'"{LONG_KEY}":[@]', '{"":1}'),
        "long key over lists": case(f'"{LONG_KEY}":[@]', "[[[[1]]]]"),
        **{f"key of {n} emoji": case(f'"{"😀" * n}":[@]', "1") for n in (180, 390, 410)},
        "empty objects": case('"v":[@]', "{}"),
        "huge integers": case('"ignored":[@]', "9" * 4300),
        "one huge integer": case('"v":@', "9", ""),
        "floats that are hard to round": case('"v":[@]', "2.4703282292062327208e-324"),
        "NaN at the end": case('"v":[@,NaN]', "{}"),
        "cut short among escaped quotes": case('"v":[' + "[]," * 300 + '"@', '\\"', "")[:-9],
        "brackets that never close": case('"v":@', "[", ""),
        "unknown field, nested 190 deep": filled(
            '{"x":[@],' + features.replace("@", "")[1:], "[" * 190 + "]" * 190
        ),
    }


CONTEXTS = feature_cases('{"id":1,"features":{@}}') | {
    "meta of empty objects": filled('{"id":1,"meta":[@]}', "{}"),
    "one arm over and over": filled('{"id":1,"eligible":[@]}', "1"),
    "too many arms": filled('{"id":1,"eligible":[@]}', numbered("#")),
    "arms with features": filled('{"id":1,"eligible":[@]}', '{"id":1,"features":{"a":1}}'),
    "long key in an arm": filled(
        f'{{"id":1,"eligible":[{{"id":1,"features":{{"{LONG_KEY}":[@]}}}}]}}', "1"
    ),
    "huge arm": filled('{"id":1,"eligible":[[@]]}', "1e-300"),
    "huge policy": filled('{"id":1,"policy":"@"}', "linucb", ""),
}
RANKS = feature_cases('{"actions":[{"id":"a"}],"contextFeatures":[{@}]}') | {
    "empty groups": filled('{"actions":[{"id":"a"}],"contextFeatures":[@]}', "{}"),
    "a user in each group": filled(
        '{"actions":[{"id":"a"}],"contextFeatures":[@]}', '{"user":{"id":""}}'
    ),
    "actions with features": filled('{"actions":[@]}', '{"id":"a","features":[{"":1}]}'),
    "many exclusions": filled('{"actions":[{"id":"a"}],"excludedActions":[@]}', numbered('"#"')),
}
# A reward names at most 256 arms, so only a warm start's features fill feedback soundly.
_LOGGED = '{"id":1,"type":"logged","reward":1,"logged":{"log":"","row":0,"arms":[1],%s}}'
FEEDBACK = feature_cases(_LOGGED % '"policies":["p"],"features":{@}') | {
    "one policy over and over": filled(
        _LOGGED % f'"features":{{"v":[{",".join("1" * 60_000)}]}},"policies":[@]', '"p"'
    ),
    "rewards for many arms": filled('{"id":1,"rewards":{@}}', numbered('"#":1')),
    "rewards for the longest list": filled(
        '{"id":1,"rewards":{@}}', [f'"{arm}":1' for arm in SHOWN] * 4
    ),
    "huge type": filled('{"id":1,"type":"@"}', "x", ""),
}


def parsers() -> dict[str, tuple[Parser, dict[str, bytes]]]:
    """Return each parser, as a worker or the gateway calls it, with its inputs."""
    registry = ModelRegistry(Catalogue(), rules=FeatureRules(ignore=("ignored",)))
    model = registry.add_model(parse_spec("p=hybrid-linucb"))
    registry.apply([CatalogueChange(offer=["a"])])

    def read_context(value: bytes) -> None:
        context = decode_context(value)
        if context.policy:
            raise unknown("policy", context.policy, registry.models)
        registry.grow_and_prepare(model, context.features or {}, context.eligible)

    def read_feedback(value: bytes) -> None:
        feedback = decode_feedback(value)
        if logged := feedback.logged:
            for _ in logged.policies:
                registry.grow_and_prepare(model, logged.features, logged.arms)
        else:
            rewards_by_slot(scale_reward(feedback.rewards), SHOWN, 0.0)

    def read_rank(body: bytes) -> None:
        asked = decode_body(body, personalizer.RankRequest)
        read_context(encode(personalizer.context_of(asked, "user.id")))

    return {
        "context": (read_context, CONTEXTS),
        "feedback": (read_feedback, FEEDBACK),
        "rank body": (read_rank, RANKS),
    }


def cpu_seconds(parse: Parser, value: bytes) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        with suppress(InvalidInput):
            parse(value)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    for name, (parse, cases) in parsers().items():
        for sound in ("typical", "densest"):
            parse(cases[sound])  # raises if it is not sound after all
        times = {case: cpu_seconds(parse, value) for case, value in cases.items()}
        print(f"\n{name:<34}{'ms':>7}{'/ typical':>11}{'/ densest':>11}")
        for case, taken in sorted(times.items(), key=lambda item: -item[1]):
            ratios = f"{taken / times['typical']:>11.1f}{taken / times['densest']:>11.1f}"
            print(f"  {case:<32}{taken * 1000:>7.1f}{ratios}")


if __name__ == "__main__":
    main()
