"""`evenhand warm-start` on real Kafka."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from evenhand import InvalidInput, Recommender, read_log
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Blocks, Partition
from evenhand.replay.logs import load_log, write_log
from evenhand.replay.logs.training_log import TrainingLog
from evenhand.replay.logs.warm_start import send_log
from evenhand.replay.preflight import wait_for_roles
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.share_reader import ShareReader
from evenhand.streams.state.snapshots import SUMS
from tests.replay.logs.sample_log import ARMS, TASTES, as_log, make_rounds
from tests.support import eventually
from tests.system import System

SCALE, PARTITIONS = (1.0, 5.0), 3
CONTEXTS = [{"likes": [taste], "home": {"size": 0.4}} for taste in TASTES]


@pytest.fixture(scope="module")
def serving(broker, tmp_path_factory):
    with System(broker, tmp_path_factory.mktemp("warm")) as system:
        system.set(policy="linucb ucb spare=ucb", reward_range="1,5", partitions=PARTITIONS)
        system.set(model_memory=1)
        system.start("worker").ready()
        yield system


def live_scores(system, label):
    """Score each context with the sum of the partitions' shares."""
    with ShareReader(system.settings, PARTITIONS, [SUMS]) as share_reader:
        registry = ModelRegistry(share_reader.catalogue, PARTITIONS)
        model = registry.add_model(parse_spec(label))
        for number, share in enumerate(share_reader.shares):
            partition = Partition(registry, RewardJoin(JoinConfig(1, 1)), number)
            for sums in share.segments(SUMS, Blocks):
                partition.load_sums({label: sums[label]} if label in sums else {})
    model.refresh()
    arms = np.array([registry.catalogue.arms.row_of[arm] for arm in ARMS])
    consider = partition.policies[label].consider
    return np.array([consider(registry.encode_known(x), NO_USER, arms)[0] for x in CONTEXTS])


def test_each_row_is_learned_once_as_a_recommender_learns_it(serving, tmp_path):
    rounds = make_rounds(400)
    rounds[::5] = [replace(round_, user=None) for round_ in rounds[::5]]
    write_log(path := tmp_path / "log.parquet", rounds)
    write_log(copy := tmp_path / "log.dsjson", rounds)

    # What a run leaves behind that is interrupted after 150 rows, and then again after 100.
    training_log = TrainingLog(load_log(path), ["linucb"], FeatureRules(), SCALE)
    for rows in (150, 100):
        events = [
            training_log.event(row, training_log.names["linucb"], "linucb") for row in range(rows)
        ]
        serving.send("rewards", *map(msgspec.to_builtins, events))
    serving.drained()

    done = serving.run("warm-start", path, "--policy", "linucb", "--policy", "ucb")
    assert done.stdout.splitlines() == [
        "linucb learned 250 rounds, after 150 earlier",
        "ucb learned 400 rounds",
    ], done.stderr
    sent = len(serving.records("rewards"))
    again = serving.run("warm-start", copy, "--policy", "linucb")
    assert again.returncode == 0 and "learned this log already" in again.stdout
    assert len(serving.records("rewards")) == sent

    for label in ("linucb", "ucb"):
        recommender = Recommender(label, ARMS, reward_range=SCALE)
        recommender.warm_start(read_log(path, reward_range=SCALE))
        expected = [[recommender.scores(features=x)[arm] for arm in ARMS] for x in CONTEXTS]
        assert live_scores(serving, label) == pytest.approx(np.array(expected), abs=1e-9)


def test_a_bad_row_or_label_is_refused_before_anything_is_sent(serving):
    rounds, sent = make_rounds(20, seed=1), len(serving.records("rewards"))
    with serving.share_reader() as share_reader:
        with pytest.raises(InvalidInput, match="did you mean 'spare'"):
            wait_for_roles(serving.settings, share_reader, ["spar"], roles=["worker"])
        for features, cause in [({"at": 1e12}, "feature 'at'"), ({"a": "x" * 2**18}, "256 KiB")]:
            log = as_log([*rounds, replace(rounds[0], features=features)])
            with pytest.raises(InvalidInput, match=f"line 21: .*{cause}"):
                send_log(serving.settings, share_reader, log, ["spare"])
    assert len(serving.records("rewards")) == sent


def test_rounds_on_retired_arms_are_skipped_and_rejections_reported(serving):
    rounds = make_rounds(20, seed=2)
    rounds[3] = replace(rounds[3], arms=["gone"])
    rounds[7] = replace(rounds[7], features={f"f{n}": 1 for n in range(200)})  # past model_memory
    settings = serving.settings
    with serving.share_reader() as share_reader:
        wait_for_roles(settings, share_reader, [], roles=["worker"])
        publish_change(settings, share_reader, CatalogueChange(arms=["gone"], retire=["gone"]))
        eventually(lambda: share_reader.update(0.1) or share_reader.catalogue.arms.retired)
        outcome = send_log(settings, share_reader, as_log(rounds), ["spare"])
    assert outcome.learned == {"spare": 18} and "such as 'gone'" in outcome.notes[0]
    [rejection] = outcome.rejected
    assert rejection.startswith("log, line 8: ") and "model_memory" in rejection
