"""`evenhand.simulate`, and policies in plain Python wherever they may or may not run."""

import json
import socket
import threading

import numpy as np
import pytest

import evenhand
from evenhand import InvalidInput, Recommender, simulate
from evenhand.experiments.evaluation import evaluate
from evenhand.experiments.python_policy import parse_policies
from evenhand.replay.logs import open_log
from tests.support import evenhand as command

IDEAS = """
class Last:
    def choose(self, request):
        return request.arms[::-1]
    def learn(self, request, rewards):
        pass
"""


class Spy:
    """Shows the first arms, and notes every call."""

    def __init__(self):
        self.calls = []

    def choose(self, request):
        self.calls.append(("choose", request))
        return iter(request.arms)

    def learn(self, request, rewards):
        self.calls.append(("learn", request, rewards))

    def import_interactions(self, pairs):
        self.calls.append(("history", pairs))


class Answers:
    def __init__(self, answer):
        self.answer = answer

    def choose(self, request):
        return self.answer(request)

    def learn(self, request, rewards):
        pass


class Wrapped:
    """A built-in policy behind the contract."""

    def __init__(self):
        self.inner, self.ids = Recommender("ucb", list("abcd"), seed=0), {}

    def choose(self, request):
        decision = self.inner.decide(request.user, eligible=request.arms, slots=request.slots)
        self.ids[request] = decision.id
        return decision.arms

    def learn(self, request, rewards):
        self.inner.reward(self.ids.pop(request), rewards)


def test_it_meets_the_same_users_rules_and_luck_as_a_built_in_policy():
    options = {"rounds": 1500, "slots": 3, "max_shows": 1, "delay": 9, "flip": 0.2}
    results = simulate("control", [Wrapped, "ucb"], **options)["policies"]
    assert results["Wrapped"] == results["ucb"]
    assert results["ucb"]["rounds"] < 1500  # some users had seen everything


def test_it_is_given_the_history_first_and_each_reward_after_the_delay(tmp_path):
    (tmp_path / "r").write_text("user,item,rating\n1,x,5\n1,y,1\n2,y,5\n2,z,1\n")
    spy = Spy()
    simulate(tmp_path / "r", lambda: spy, history=0.5, visits=2, slots=2, max_shows=1, delay=1)
    history, (_, first), (_, second), *learned = spy.calls
    assert history == ("history", [("1", "x")])
    assert (first.user, first.arms, first.slots, first.time) == ("2", ["x", "y", "z"], 2, None)
    assert (second.arms, second.slots) == (["z"], 1)
    assert learned == [("learn", first, {"x": 0, "y": 1}), ("learn", second, {"z": 0})]


def test_on_news_it_sees_embeddings_ages_and_only_the_candidates():
    spy = Spy()
    simulate("news", lambda: spy, rounds=100, candidates=20)
    request = spy.calls[99][1]
    ages = [request.time - request.published[arm] for arm in request.arms]
    assert len(ages) <= 20 and 0 <= min(ages) < max(ages) < 10 * 86_400
    assert len(request.arm_features[request.arms[0]]["embedding"]) == 64


def test_an_object_is_copied_for_each_run_and_the_seed_fixes_its_draws():
    spy, drawing = Spy(), Answers(lambda request: request.random.choice(request.arms))
    policies = {"spy": spy, "a": drawing, "b": drawing}
    results = simulate("control", policies, rounds=np.int64(200), runs=2)["policies"]
    assert spy.calls == []
    assert results["a"] == results["b"] != results["spy"]


@pytest.mark.parametrize(
    ("policies", "options", "message"),
    [
        (Answers(lambda r: None), {}, "returned None, which is not among request.arms"),
        (Answers(lambda r: 0), {}, "returned 0, which is not among"),
        (Answers(lambda r: "a"), {"max_shows": 1}, "returned 'a', which is not among"),
        (Answers(lambda r: r.arms.append("e") or "e"), {}, "returned 'e', which is not among"),
        (Answers(lambda r: ["a", "a"]), {"slots": 2}, "returned 'a' twice"),
        (Answers(lambda r: "a"), {"slots": 2}, "only 1 of the 2 arms"),
        (Answers(lambda r: set(r.arms)), {}, "no order"),
        (Answers(threading.Lock()), {}, "cannot be copied .* give its class"),
        (object(), {}, r"no method choose\(request\)"),
        (lambda: None, {}, r"no method choose\(request\)"),
        ([Spy, Spy()], {}, "two policies have the label 'Spy'"),
        ([], {}, "at least one"),
        ("linucbb:alpha", {}, "no module 'linucbb' .* did you mean 'linucb'"),
        ("json:Absent", {}, "unknown policy in json: 'Absent'"),
        (Spy, {"max_show": 1}, "did you mean 'max_shows'"),
        (Spy, {"rounds": "many"}, "rounds is 'many'"),
        (Spy, {"history": 80}, "a share between 0 and 1"),
        (Spy, {"runs": 0}, "runs takes a whole number from 1"),
    ],
)
def test_a_mistake_is_named(policies, options, message):
    with pytest.raises(InvalidInput, match=message):
        simulate("control", policies, **options)


def test_the_command_prints_what_the_function_returns(tmp_path, monkeypatch):
    (tmp_path / "ideas.py").write_text(IDEAS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["news", "--rounds", 50, "--slots", 1, "--policy", "mine=ideas:Last", "--json"]
    printed = json.loads(command("simulate", *flags).stdout)["policies"]
    assert printed == evenhand.simulate("news", "mine=ideas:Last", rounds=50, slots=1)["policies"]


def test_what_serves_refuses_one_without_importing_it():
    with pytest.raises(InvalidInput, match="plain Python, which runs only when given to simulate"):
        Recommender("ideas:Last")
    with socket.create_server(("127.0.0.1", 0)) as own:
        broker = f"127.0.0.1:{own.getsockname()[1]}"
        done = command("worker", "--policy", "ideas:Last", "--broker", broker, "--port", 0)
    assert done.returncode == 2 and "plain Python" in done.stderr


def test_evaluate_weighs_its_choices_and_teaches_it_the_logged_ones(tmp_path):
    rounds = [("a", 1), ("b", 0), ("b", 1), ("a", 1), ("b", 0)]
    lines = ["arm,reward,propensity", *(f"{arm},{reward},0.5" for arm, reward in rounds)]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    spies = []
    specs = parse_policies({"first": lambda: spies.append(Spy()) or spies[-1]})
    result = evaluate(open_log(tmp_path / "log.csv"), specs).policies["first"]
    assert (result.ips.value, result.replay_rounds) == (2 * 2 / 5, 2)
    scored, replayed = ([c[2] for c in spy.calls if c[0] == "learn"] for spy in spies)
    assert scored == [{arm: reward} for arm, reward in rounds]
    assert replayed == [{"a": 1}, {"a": 1}]
