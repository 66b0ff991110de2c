"""`implicit` and Vowpal Wabbit as policies in plain Python, for `evenhand.simulate`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import count

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.sparse import csr_array, csr_matrix

from evenhand import PolicyRequest

DAY = 86_400
TOPICS = 12  # as many as `news` has
SHORTLIST = 100
_REFIT_GROWTH, _FIRST_FIT = 1.1, 200  # in hits
_MISSES_PER_HIT = 4  # drawn at random for a history, which has none
_MOST_EXAMPLES = 400_000  # from a history; only Jester's gives more

Pairs = Sequence[tuple[str, str]]


def _numbering() -> defaultdict[str, int]:
    return defaultdict(count().__next__)


def _numbers(numbering: defaultdict[str, int], ids: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(numbering.__getitem__, ids), np.int64, len(ids))


def _best(request: PolicyRequest, scores: np.ndarray, length: int = 0) -> list[str]:
    """Break ties at random, since the order of a dataset's ids may tell of popularity."""
    keys = -scores - 1e-9 * request.random.random(len(scores))
    length = length or request.slots
    top = np.argpartition(keys, length - 1)[:length]
    return [request.arms[place] for place in top[np.argsort(keys[top])]]


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    if length <= len(values):
        return values
    return np.concatenate([values, np.zeros((2 * length, *values.shape[1:]), values.dtype)])


class ImplicitALS:
    """Alternating least squares on the hits. A user is folded in again after each of theirs.

    It is fitted anew whenever the hits have grown by a tenth. A user with none gets the most
    popular arms.
    """

    def __init__(self, factors: int, regularization: float, alpha: float) -> None:
        self._parameters = {"factors": factors, "regularization": regularization, "alpha": alpha}
        self._arms, self._hits = _numbering(), defaultdict(list)
        self._popularity, self._fitted_hits = np.zeros(0), 0
        self._item_factors = np.zeros((0, factors), np.float32)
        self._user_factors: dict[str | None, np.ndarray] = {}

    def import_interactions(self, pairs: Iterable[tuple[str | None, str]]) -> None:
        for user, arm in pairs:
            self._hits[user].append(number := self._arms[arm])
            self._user_factors.pop(user, None)
            self._popularity = _padded(self._popularity, number + 1)
            self._popularity[number] += 1

    def choose(self, request: PolicyRequest) -> list[str]:
        arms = _numbers(self._arms, request.arms)
        self._popularity = _padded(self._popularity, len(self._arms))
        if self._popularity.sum() >= max(_FIRST_FIT, _REFIT_GROWTH * self._fitted_hits):
            self._fit(request.random)
        if not self._fitted_hits or request.user not in self._hits:
            return _best(request, self._popularity[arms])
        if request.user not in self._user_factors:
            own = self._matrix([request.user], len(self._model.item_factors))
            self._user_factors[request.user] = self._model.recalculate_user(0, own)
        self._item_factors = _padded(self._item_factors, len(self._arms))
        scores = self._item_factors[: len(self._arms)] @ self._user_factors[request.user]
        return _best(request, scores[arms] + 1e-6 * self._popularity[arms])

    def learn(self, request: PolicyRequest, rewards: dict[str, float]) -> None:
        self.import_interactions((request.user, arm) for arm, reward in rewards.items() if reward)

    def _fit(self, random: np.random.Generator) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        self._model = AlternatingLeastSquares(
            **self._parameters, num_threads=1, random_state=random
        )
        self._model.fit(self._matrix([*self._hits], len(self._arms)), show_progress=False)
        self._item_factors, self._user_factors = self._model.item_factors, {}
        self._fitted_hits = self._popularity.sum()

    def _matrix(self, users: Sequence[str | None], arms: int) -> csr_matrix:
        rows = [[arm for arm in self._hits[user] if arm < arms] for user in users]
        starts, columns = np.cumsum([0, *map(len, rows)]), [arm for row in rows for arm in row]
        return csr_matrix((np.ones(len(columns), np.float32), columns, starts), (len(rows), arms))


class _Vowpal:
    """A workspace, and what its models need to know of a history and of the arms.

    An arm's kinds are its genres, or its embedding's cluster. On `news` those are the true topics.
    """

    def __init__(self, options: str) -> None:
        from vowpalwabbit import Workspace

        self._workspace = Workspace(f"{options} -b 24 --quiet")
        self._kinds: dict[str, str] = {}
        self._centres: np.ndarray | None = None
        self._history: Pairs = ()

    def import_interactions(self, pairs: Pairs) -> None:
        self._history = pairs  # until a request brings the arms' features

    def _history_with_misses(self, request: PolicyRequest) -> list[tuple[str, str, bool]]:
        hits, self._history, arms = self._history, (), [*request.arm_features]
        drawn = request.random.integers(len(arms), size=(len(hits), _MISSES_PER_HIT)).tolist()
        examples = [(user, arm, True) for user, arm in hits]
        examples += [
            (u, arms[n], False) for (u, _), row in zip(hits, drawn, strict=True) for n in row
        ]
        order = request.random.permutation(len(examples))
        return [examples[place] for place in order[:_MOST_EXAMPLES]]

    def _kinds_of(self, request: PolicyRequest, arm: str) -> str:
        if (kinds := self._kinds.get(arm)) is None:
            features = request.arm_features[arm]
            kinds = " ".join(features.get("genre", ()))
            if "embedding" in features:
                if self._centres is None:
                    embeddings = [each["embedding"] for each in request.arm_features.values()]
                    self._centres = _cluster(np.array(embeddings), request.random)
                kinds = f"topic{vq([features['embedding']], self._centres)[0][0]}"
            self._kinds[arm] = kinds
        return kinds


def _age_word(request: PolicyRequest, arm: str) -> str:
    return f"age:{(request.time - request.published[arm]) / DAY:.3f}" if request.time else ""


def _cluster(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Start from points far apart, as k-means from random ones often merges two topics."""
    starts = points[random.integers(len(points), size=1)]
    while len(starts) < TOPICS:
        starts = np.vstack([starts, points[vq(points, starts)[1].argmax()]])
    return kmeans(points, starts)[0]


class VowpalLogistic(_Vowpal):
    """Logistic regression on the arm, its age, its slot, and its kinds by user and by context.

    Scores are added up here from its weights, as a `predict` for each arm would take hours.
    """

    def __init__(self, options: str) -> None:
        super().__init__(f"--loss_function logistic {options}")
        self._arms, self._kind_numbers = _numbering(), _numbering()
        self._own_weights = self._published = np.zeros(0)
        self._arm_kinds = csr_array((0, 0))

    def choose(self, request: PolicyRequest) -> list[str]:
        if len(request.arm_features) > len(self._arms):
            self._add_arms(request)
        if self._history:
            for user, arm, is_hit in self._history_with_misses(request):
                self._teach(request, ["", f"u{user}"], arm, 0, is_hit)
        return _best(request, self.scores(request))

    def scores(self, request: PolicyRequest) -> np.ndarray:
        """Return each arm's logit, less what all the arms share."""
        weight, groups = self._weight, self._groups(request)
        by_kind = [sum(weight(f"{each}*{kind}") for each in groups) for kind in self._kind_numbers]
        scores = self._own_weights + self._arm_kinds @ np.array(by_kind)
        if request.time:
            scores += weight("age") * (request.time - self._published) / DAY
        return scores[_numbers(self._arms, request.arms)]

    def learn(self, request: PolicyRequest, rewards: dict[str, float]) -> None:
        for slot, (arm, reward) in enumerate(rewards.items()):
            self._teach(request, self._groups(request), arm, slot, reward > 0)

    def _groups(self, request: PolicyRequest) -> list[str]:
        return ["", f"u{request.user}", *request.features]

    def _weight(self, word: str) -> float:
        return self._workspace.get_weight(self._workspace.hash_feature(word, 0))

    def _example(self, request: PolicyRequest, groups: list[str], arm: str, slot: int) -> str:
        crossed = " ".join(f"{each}*{kind}" for kind in self._kinds[arm].split() for each in groups)
        return f"| a{arm} slot{slot} {' '.join(groups)} {crossed} {_age_word(request, arm)}"

    def _teach(
        self, request: PolicyRequest, groups: list[str], arm: str, slot: int, is_hit: bool
    ) -> None:
        self._workspace.learn(f"{1 if is_hit else -1} {self._example(request, groups, arm, slot)}")
        self._own_weights[self._arms[arm]] = self._weight(f"a{arm}")

    def _add_arms(self, request: PolicyRequest) -> None:
        arms = [*request.arm_features]
        _numbers(self._arms, arms)
        kinds = [self._kinds_of(request, arm).split() for arm in arms]
        columns = _numbers(self._kind_numbers, [kind for each in kinds for kind in each])
        cells = np.ones(len(columns)), columns, np.cumsum([0, *map(len, kinds)])
        self._arm_kinds = csr_array(cells, (len(arms), len(self._kind_numbers)))
        self._own_weights = np.pad(self._own_weights, (0, len(arms) - len(self._own_weights)))
        self._published = np.array([request.published.get(arm, 0) for arm in arms])


class _VowpalOnShortlist(_Vowpal):
    """For models that need an example for each arm: they rank the 100 arms with the most hits."""

    def __init__(self, options: str) -> None:
        super().__init__(options)
        self._arms, self._hits = _numbering(), np.zeros(0)

    def _count_hits(self, arms: Sequence[str]) -> None:
        numbers = _numbers(self._arms, arms)
        self._hits = _padded(self._hits, len(self._arms))
        np.add.at(self._hits, numbers, 1)

    def _shortlist(self, request: PolicyRequest) -> list[str]:
        if len(request.arms) <= SHORTLIST:
            return request.arms
        numbers = _numbers(self._arms, request.arms)
        self._hits = _padded(self._hits, len(self._arms))
        return _best(request, self._hits[numbers], SHORTLIST)


class VowpalLowRank(_VowpalOnShortlist):
    """Logistic regression with a vector for each user and arm, as `--lrq ua8` gives."""

    def __init__(self, options: str) -> None:
        super().__init__(f"--loss_function logistic {options}")

    def choose(self, request: PolicyRequest) -> list[str]:
        if self._history:
            self._count_hits([arm for _, arm in self._history])
            for user, arm, is_hit in self._history_with_misses(request):
                self._workspace.learn(f"{1 if is_hit else -1} |u u{user} |a a{arm}")
        predict, user = self._workspace.predict, f"|u u{request.user} |a a"
        return nlargest(request.slots, self._shortlist(request), lambda arm: predict(user + arm))

    def learn(self, request: PolicyRequest, rewards: dict[str, float]) -> None:
        self._count_hits([arm for arm, reward in rewards.items() if reward])
        for arm, reward in rewards.items():
            self._workspace.learn(f"{1 if reward else -1} |u u{request.user} |a a{arm}")


class VowpalBandit(_VowpalOnShortlist):
    """`--cb_explore_adf`. A row is drawn from its probabilities, and each slot is learned."""

    def __init__(self, options: str) -> None:
        super().__init__(f"--cb_explore_adf -q uk -q ck {options}")
        self._chances: dict[PolicyRequest, dict[str, float]] = {}

    def choose(self, request: PolicyRequest) -> list[str]:
        arms = self._shortlist(request)
        lines = [self._arm_words(request, arm) for arm in arms]
        chances = np.array(self._workspace.predict([self._shared_words(request), *lines]))
        keys = np.log(chances + 1e-12) + request.random.gumbel(size=len(arms))
        row = np.argsort(-keys)[: request.slots]
        self._chances[request] = {arms[place]: chances[place] for place in row}
        return [*self._chances[request]]

    def learn(self, request: PolicyRequest, rewards: dict[str, float]) -> None:
        self._count_hits([arm for arm, reward in rewards.items() if reward])
        shared = self._shared_words(request)
        for arm, chance in self._chances.pop(request).items():
            label = f"0:{-rewards[arm]}:{max(chance, 1e-6):.6f}"
            self._workspace.learn([shared, f"{label} {self._arm_words(request, arm)}"])

    def _shared_words(self, request: PolicyRequest) -> str:
        return f"shared |u u{request.user} |c {' '.join(request.features)}"

    def _arm_words(self, request: PolicyRequest, arm: str) -> str:
        return f"|a a{arm} {_age_word(request, arm)} |k {self._kinds_of(request, arm)}"
