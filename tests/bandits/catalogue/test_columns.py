import math
import random
import uuid

import msgspec
import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.catalogue.candidates import change_for, read_eligible
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.memory_limit import MemoryLimit
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.model_registry import CatalogueChangeNeeded, ModelRegistry

VECTOR = [math.cos(place) for place in range(64)]
ENDLESS = {
    "session=*": lambda n: {"session": f"s{n // 3}"},
    "user.session=*": lambda n: {"user": {"session": f"s{n}", "age": 1}},
    "tags=*": lambda n: {"tags": [f"t{each}" for each in range(5000 * (n == 0))]},
    "grid[*]": lambda n: {"grid": [[1, 2]] * 5000 * (n == 0)},
    "clicks.*": lambda n: {"clicks": {f"item{n}": 1}},
    "cart.*": lambda n: {"cart": {f"item{n}": {"count": 1, "size": "M"}}},
    "k*": lambda n: {f"k{n}": 1},
    "*-*-*-*-*": lambda n: {str(uuid.UUID(int=n)): "x"},
    "k" * 183 + "#*": lambda n: {"k" * 300: str(n)},
}


class Worker:
    """Encodes contexts for a model that needs no kernel."""

    def __init__(self, *changes, max_columns=256):
        self.catalogue = Catalogue(max_columns)
        self.registry = ModelRegistry(self.catalogue)
        self.model = self.registry.add_model(parse_spec("random"))
        self.registry.apply([CatalogueChange(offer=["a"]), *changes])

    def cells(self, features):
        x, _ = self.registry.grow_and_prepare(self.model, features)
        return np.frombuffer(x, CELL).tolist()[1:]

    def named(self, features):
        return {self.catalogue.columns.names[n]: value for n, value in self.cells(features)}


def restored(catalogue):
    stored = msgspec.json.decode(msgspec.json.encode(catalogue.as_change()), type=CatalogueChange)
    copy = Catalogue()
    copy.restore(stored, catalogue.state())
    return copy


def arm_row(catalogue, arm):
    row = np.empty(catalogue.arm_columns.width())
    catalogue.write_arm_features(catalogue.arms.row_of[arm], row)
    return row


@pytest.mark.parametrize("field", ENDLESS, ids=lambda field: field[-16:])
def test_an_endless_field_leaves_room_for_later_ones_and_for_a_thousand_arms(field, caplog):
    worker = Worker()
    for n in range(400):
        worker.cells(ENDLESS[field](n))
    assert list(worker.catalogue.columns.limited) == [field] and caplog.text.count(field) == 1
    for n in range(50):
        later = {"state": str(n), "user": {"plan": "free"}, "f1": 2}
        assert worker.named(later) == {f"state={n}": 1, "user.plan=free": 1, "f1": 2}
    sizes = msgspec.structs.replace(worker.catalogue.sizes(), arms=1000)
    model = Model(parse_spec("personal"), worker.catalogue, partitions=4)
    assert MemoryLimit([model], 2048).needed(sizes) < 2048


def test_a_limited_field_keeps_the_columns_that_it_has():
    worker = Worker()
    seen = [worker.named({"town": str(n)}) for n in [*range(100), 3]]
    assert seen == [{f"town={n}": 1} if n < 64 else {} for n in [*range(100), 3]]


def test_many_keys_that_come_together_are_limited_only_if_they_could_never_fit():
    wide = {f"x{n}": 1 for n in range(200)}
    assert Worker().named(wide) == wide
    assert len(Worker().named({f"x{n}": 1 for n in range(5000)})) == 128


def test_announced_columns_are_not_limited():
    worker = Worker(CatalogueChange(columns=[f"town={n}" for n in range(200)]))
    assert worker.named({"town": "199"}) == {"town=199": 1}


def test_a_vector_takes_none_of_the_named_columns():
    worker = Worker(max_columns=2)
    named = worker.named({"text": VECTOR, "other": VECTOR * 2000, "kind": "x", "age": 3})
    assert (named.pop("kind=x"), named.pop("age"), len(named)) == (1, 3, 24)
    assert worker.catalogue.columns.hashed_values == 0
    [(hashed, _)] = worker.cells({"late": 1})
    assert 1 + 24 + 2 <= hashed < worker.catalogue.columns.width()


def test_a_stored_vector_keeps_its_columns_and_a_full_table_goes_on_hashing():
    worker = Worker(CatalogueChange(columns=[f"text[{place}]" for place in range(64)]))
    worker.cells({"other": VECTOR})
    assert worker.cells({"text": VECTOR}) == list(enumerate(VECTOR, 1))
    full = Worker(CatalogueChange(columns=[f"session={n}" for n in range(300)]))
    assert full.cells({"session": "new"})[0][0] > 256
    by_place = full.catalogue.columns.place({f"text[{n}]": v for n, v in enumerate(VECTOR)})
    assert dict(full.cells({"text": VECTOR})) == by_place


@pytest.mark.parametrize("seed", range(12))
def test_no_later_change_moves_a_context_even_if_proposed_on_an_old_catalogue(seed):
    draw = random.Random(seed)
    worker = Worker(max_columns=draw.choice([8, 70, 120, 256]))
    makers = [
        lambda: {"session": str(draw.randrange(200))},
        lambda: {"clicks": {str(draw.randrange(300)): 1 for _ in range(5)}},
        lambda: {draw.choice("uvw"): VECTOR[: draw.choice([2, 30, 64])]},
        lambda: {draw.choice("abcdefg"): str(draw.randrange(5))},
    ]
    proposed, placed = [], []
    for _ in range(600):
        features = draw.choice(makers)() | draw.choice(makers)()
        try:
            placed.append((features, worker.registry.prepare(worker.model, features)[0]))
        except CatalogueChangeNeeded as needed:
            proposed.append(msgspec.structs.replace(needed.change, within=None))
        if proposed and draw.random() < 0.6:
            worker.registry.apply([proposed.pop(draw.randrange(len(proposed)))])
    worker.registry.apply(proposed)
    assert len(placed) > 50
    for catalogue in (worker.catalogue, restored(worker.catalogue)):
        encode = ModelRegistry(catalogue).encode_known
        assert [encode(features) for features, _ in placed] == [x for _, x in placed]


def test_a_saved_recommender_keeps_its_limits_and_its_vectors(tmp_path):
    recommender = Recommender("random", ["a"], 0)
    contexts = [{"session": str(n), "text": VECTOR} for n in range(70)]
    for features in contexts:
        recommender.decide(features=features)
    recommender.save(tmp_path / "saved")
    ours, loaded = recommender._registry, Recommender.load(tmp_path / "saved")._registry
    assert list(loaded.catalogue.columns.limited) == ["session=*"]
    assert [*map(loaded.encode_known, contexts)] == [*map(ours.encode_known, contexts)]


def test_an_arms_vector_displaces_no_category_and_hashed_ones_are_counted():
    catalogue = Catalogue()
    catalogue.apply(offering({f"a{n}": {"text": VECTOR * 24, "kind": str(n)} for n in range(31)}))
    rows = np.array([arm_row(catalogue, f"a{n}") for n in range(31)])
    assert (rows[:, 17:48] == np.eye(31)).all() and catalogue.hashed_arm_values == 0
    catalogue.apply(offering({"late": {"text": VECTOR, "kind": "late", "size": 2}}))
    assert arm_row(catalogue, "late")[48:].sum() == 3 and catalogue.hashed_arm_values == 2
    assert (arm_row(restored(catalogue), "late") == arm_row(catalogue, "late")).all()


def test_an_arms_vector_has_its_columns_even_after_the_named_ones_are_taken():
    catalogue = Catalogue()
    catalogue.apply(offering({f"a{n}": {"title": str(n)} for n in range(40)}))
    change = offering({"new": {"text": VECTOR}})
    expected = catalogue.sizes(change)
    catalogue.apply(change)
    assert catalogue.sizes() == expected
    assert np.linalg.norm(arm_row(catalogue, "new")[32:48]) == pytest.approx(0.125)


def test_a_new_arm_uses_the_columns_that_stored_arms_vectors_have():
    recommender = Recommender("random", ["old"], 0)
    stored = {f"text[{place}]": value for place, value in enumerate(VECTOR)}
    recommender._registry.apply([CatalogueChange(arm_features={"old": stored})])
    recommender.add_arms({"new": {"text": VECTOR}})
    assert recommender._registry.catalogue.arms.features["new"] == stored


def test_one_request_stores_a_bounded_amount_of_arm_features():
    def change(values):
        arms = [{"id": n, "features": {"k" * 200: values}} for n in range(200)]
        catalogue = Catalogue()
        named = read_eligible(catalogue, arms)
        return change_for(catalogue, [named], FeatureRules(), True, room=768 << 10)

    assert len(msgspec.json.encode(change([1] * 512))) < 250_000  # 32 numbers an arm
    with pytest.raises(InvalidInput, match="too large for one request"):
        change([str(n) for n in range(200)])
