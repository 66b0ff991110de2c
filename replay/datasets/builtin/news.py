"""A generated news site: articles that live ten days, rare clicks, and readers who seldom return.

An article's embedding lies near the centre of its topic, and a reader's taste is a mix of those
centres: partly their country's, and partly their own. A policy sees the embedding, the time of
publication and the country. It never sees the topic, the quality or the taste.
"""

import numpy as np

from evenhand.replay.datasets.builtin.sources import GeneratedSource
from evenhand.replay.datasets.columns import indicators, side_by_side
from evenhand.replay.datasets.dataset import Dataset, numbered
from evenhand.replay.datasets.payoffs import DAY, ArmSchedule, ClickModel

_TOPICS, _DIMENSIONS = 12, 64
_ARTICLES = 30_000  # enough for 90 days, after which they come again under new ids
_READERS = 20_000
_COUNTRIES = ("de", "es", "fr", "it", "nl", "pl")
_SCHEDULE = ArmSchedule(start=1_704_067_200, rounds_per_day=10_000, interval=DAY // 300, live=3000)
_BASE_LOGIT, _DECAY_PER_DAY = -5.0, 0.1
# Standard deviations.
_CENTRE, _OFF_CENTRE, _QUALITY, _COUNTRY_TASTE, _OWN_TASTE = 1 / 8, 1 / 16, 0.5, 0.6, 0.6


def _generate(seed: int = 0) -> Dataset:
    # A replay and its oracle must agree, and only this generator is fixed across numpy releases.
    random = np.random.RandomState(divmod(seed, 2**32))
    centres = random.normal(0, _CENTRE, (_TOPICS, _DIMENSIONS))
    embeddings = centres[random.randint(_TOPICS, size=_ARTICLES)]
    embeddings += random.normal(0, _OFF_CENTRE, embeddings.shape)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    appeals = _BASE_LOGIT + random.normal(0, _QUALITY, _ARTICLES)

    countries = random.randint(len(_COUNTRIES), size=_READERS)
    interests = random.normal(0, _COUNTRY_TASTE, (len(_COUNTRIES), _TOPICS))[countries]
    interests += random.normal(0, _OWN_TASTE, interests.shape)
    tastes = (interests @ centres).astype(np.float32)
    weights = 1 / (np.arange(_READERS) + 50)

    columns, features = side_by_side([indicators("country", _COUNTRIES, countries)], _READERS)
    return Dataset(
        name="news",
        arms=numbered(_SCHEDULE.live),
        columns=columns,
        features=features,
        payoffs=ClickModel(
            _SCHEDULE, appeals, embeddings.astype(np.float32), tastes, _DECAY_PER_DAY
        ),
        users=numbered(_READERS),
        row_users=np.arange(_READERS),
        weights=weights / weights.sum(),
        facts={"source": "generated, not recorded"},
        notes=("Generated from the seed; it holds no real clicks.",),
        defaults={"rounds": 70_000, "slots": 5, "delay": 200, "max_shows": 1},
        generate=_generate,
        seed=seed,
    )


NEWS = GeneratedSource(
    _generate,
    "20,000 users, 3,000 live arms with embeddings, 6 features",
    "300 articles a day come and go; rows of 5, no repeats",
)
