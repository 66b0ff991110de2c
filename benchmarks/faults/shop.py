"""A shop's events: requests with rules, clicks and purchases, and items that come and go."""

import random
import time
from collections.abc import Iterator
from itertools import count

from benchmarks.faults.ledger import Answer, Event

# Rows come from the first, and single arms from the second, whose sums `audit` adds up again.
POLICIES = {"collaborative": "collaborative", "banner": "banner=linucb"}
REWARD_EVENTS = {"click": 0.2, "buy": 0.5}  # their sum is within the range
STAPLES = ["gift-card", "sale"]  # these are always offered
LIVE_ITEMS = 40
_USERS, _SHELVES = 20_000, 5


class Shop:
    def __init__(self, seed: str) -> None:
        self._draws, self._ids = random.Random(seed), (f"{seed}-{n}" for n in count())

    def context(self, label: str) -> Event:
        draws, user = self._draws, self._draws.randrange(_USERS)
        rules = {
            "where": {"shelf": [f"s{user % _SHELVES}", "s0"]},
            "exclude": [draws.choice(STAPLES)],
            "pinned": [draws.choice(STAPLES)],
            "max_shows": 2,
            "skip_rewarded": True,
        }
        return {
            "id": next(self._ids),
            "user": f"shopper-{user}",
            "features": {"country": f"c{user % 4}"},
            "policy": label,
            **({"slots": 3, "min_slots": 0} if label == "collaborative" else {}),
            **{name: rule for name, rule in rules.items() if draws.random() < 0.15},
        }

    def rewards(self, answer: Answer) -> Iterator[Event]:
        """Some arms are clicked, and some of those are bought. One event in ten comes twice."""
        chance, own = self._draws.random, {"id": answer.id, "user": answer.user}
        for arm in answer.arms:
            for event in REWARD_EVENTS:
                if chance() > 0.3:
                    break
                yield from [own | {"arm": arm, "event": event}] * (1 + (chance() < 0.1))

    def arm_changes(self) -> Iterator[Event]:
        """An item is deleted, is retired or expires, and now and then an old id comes back."""
        yield {"arms": [self._item(number) for number in range(LIVE_ITEMS)]}
        for number in count(LIVE_ITEMS):
            yield {"arms": [self._item(number)]}
            oldest = [f"item-{number - LIVE_ITEMS}"]
            if number % 10 == 0 and number >= 2 * LIVE_ITEMS:
                back = self._item(number - LIVE_ITEMS - self._draws.randrange(1, LIVE_ITEMS))
                yield {"arms": [back | {"expires": time.time() + 10}]}
            if number % 3 == 0:
                yield {"arms": oldest, "expires": time.time() + 2}
            else:
                yield {"type": "delete_arms" if number % 3 == 1 else "retire_arms", "arms": oldest}

    def _item(self, number: int) -> Event:
        features = {"shelf": f"s{number % _SHELVES}", "price": round(self._draws.random(), 2)}
        return {"id": f"item-{number}", "features": features}
