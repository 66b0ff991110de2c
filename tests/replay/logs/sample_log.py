"""A small log for the tests of logs: each of three tastes has its own best arm."""

from pathlib import Path

import numpy as np

from evenhand.replay.logs import Log, LoggedRound

ARMS = ["concert", "museum", "match"]
TASTES = ["jazz", "art", "sport"]
HIT, MISS = 0.8, 0.1
CHANCES = [0.5, 0.3, 0.2]


def make_rounds(count, seed=0, chances=CHANCES, policy="house"):
    random, rounds = np.random.default_rng(seed), []
    for number in range(count):
        user, arm = int(random.integers(30)), random.choice(3, p=chances)
        rounds.append(
            LoggedRound(
                id=f"e{number}",
                user=f"u{user}",
                policy=policy,
                time=1767225600123 + number,
                features={"likes": [TASTES[user % 3]], "home": {"size": user / 32}},
                eligible=ARMS,
                arms=[ARMS[arm]],
                propensities=[chances[arm]],
                rewards=[float(random.random() < (HIT if arm == user % 3 else MISS))],
            )
        )
    return rounds


def as_log(rounds):
    return Log(Path("log"), rounds, range(1, len(rounds) + 1))
