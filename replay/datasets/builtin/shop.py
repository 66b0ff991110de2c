"""A generated shop: rare clicks, a few regulars, and many visitors who come once.

The log of a visitor's chance of clicking a product is the sum of

- the product's appeal to everyone, which its price partly explains,
- what people of that city, device and age think of its category, and
- the visitor's own taste for its category, which no feature reveals.
"""

import numpy as np

from evenhand.replay.datasets.builtin.sources import GeneratedSource
from evenhand.replay.datasets.columns import indicators, numbers, side_by_side
from evenhand.replay.datasets.dataset import Dataset, numbered

_SEED = 0
_VISITORS = 200_000
_REGULARS = 400
_REGULARS_SHARE = 0.4  # of all visits: 200 each in 200,000 rounds
_CLICK_RATE = 0.02
_CATEGORIES = ("books", "clothes", "garden", "music", "sport")
_PRODUCTS_EACH = 4
_TRAITS = {
    "city": {"Paris": 0.35, "Lyon": 0.2, "Lille": 0.2, "Nantes": 0.15, "Angers": 0.1},
    "device": {"phone": 0.6, "desktop": 0.3, "tablet": 0.1},
    "age": {"18-29": 0.3, "30-44": 0.3, "45-59": 0.25, "60+": 0.15},
}
# Standard deviations, on the log scale.
_PRICE_EFFECT, _OTHER_APPEAL, _TRAIT_EFFECT, _OWN_TASTE = 0.2, 0.2, 0.22, 0.3


def _generate() -> Dataset:
    # A replay and its oracle must agree, and only this generator is fixed across numpy releases.
    random = np.random.RandomState(_SEED)
    parts = [
        indicators(name, list(shares), random.choice(len(shares), _VISITORS, p=[*shares.values()]))
        for name, shares in _TRAITS.items()
    ]
    parts.append(numbers(["spend"], random.beta(2, 4, (_VISITORS, 1)).round(2)))
    columns, features = side_by_side(parts, _VISITORS)

    category = np.repeat(np.arange(len(_CATEGORIES)), _PRODUCTS_EACH)
    price = random.uniform(0.05, 1, len(category)).round(2)
    appeal = random.normal(0, _OTHER_APPEAL, len(category))
    appeal -= _PRICE_EFFECT * (price - price.mean()) / price.std()
    taste = features @ random.normal(0, _TRAIT_EFFECT, (len(columns), len(_CATEGORIES)))
    taste += random.normal(0, _OWN_TASTE, taste.shape)
    taste -= taste.mean(axis=0)

    weights = np.full(_VISITORS, (1 - _REGULARS_SHARE) / (_VISITORS - _REGULARS))
    weights[:_REGULARS] = _REGULARS_SHARE / _REGULARS
    chances = np.exp(taste)[:, category] * np.exp(appeal)
    chances *= _CLICK_RATE / np.average(chances.mean(axis=1), weights=weights)

    arms = [f"{kind}-{number + 1}" for kind in _CATEGORIES for number in range(_PRODUCTS_EACH)]
    return Dataset(
        name="shop",
        arms=tuple(arms),
        columns=columns,
        features=features,
        payoffs=chances.round(4).astype(np.float32),  # processors differ in exp's last digit
        users=numbered(_VISITORS),
        row_users=np.arange(_VISITORS),
        weights=weights,
        arm_features={
            arm: {"category": _CATEGORIES[kind], "price": float(cost)}
            for arm, kind, cost in zip(arms, category, price, strict=True)
        },
        facts={"source": "generated, not recorded"},
    )


SHOP = GeneratedSource(
    _generate,
    "200,000 users, 20 arms, 13 features",
    "2% clicks; a few regulars, many one-time visitors",
)
