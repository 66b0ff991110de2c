"""One policy's counts and sums in one partition, added up afresh and set against the state."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from struct import unpack_from
from typing import Any

import numpy as np

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.layout import Arrays, Floats
from evenhand.bandits.numeric.totals import halvings_path
from evenhand.bandits.policies.base import MeanSumPaths, RegressionSumPaths
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.operations.audit.catalogue_history import SnapshotArms
from evenhand.operations.audit.reference_join import JoinedDecision, Rewards, WarmStartRow
from evenhand.operations.stored_state import StoredState
from evenhand.streams.events import DecisionEvent
from evenhand.streams.state.manifest import AppliedLoad

Difference = tuple[str, str]  # the check that failed, and how
_Rows = Sequence[int | None]  # by position; None for an arm that has been removed since

_ROUNDING = 1e-9  # relative; the worker adds the same terms in another order
_BATCH = 20_000
_OWN_ARM_AT = 4  # bytes into each position's part of a decision's memo


class PolicyRecount:
    def __init__(
        self,
        spec: PolicySpec,
        catalogue: Catalogue,
        arms: SnapshotArms,
        rules: Sequence[FeatureRules],
    ) -> None:
        """If the `rules` have ever changed, the sums that depend on features go unchecked."""
        self.rounds, self.reward = 0, 0.0
        self._spec, self._held = spec, arms
        self._load = AppliedLoad("", 0, 0)
        self._unchecked: set[int | None] = set()  # the rows whose sums the log does not determine
        self._users: dict[str, list[float]] = defaultdict(lambda: [0, 0.0])
        self._unchecked_users: set[str | None] = set()
        self._arms: dict[str, list[float]] = defaultdict(lambda: [0, 0.0])
        self._sums: _ArmMeansRecount | _RidgeRecount | None = None
        # The policy says only where its sums are stored. None of its code adds them up here.
        declared = spec.policy.audited_sums()
        if isinstance(declared, MeanSumPaths):
            self._sums = _ArmMeansRecount(declared)
        elif isinstance(declared, RegressionSumPaths) and len(rules) == 1:
            self._sums = _RidgeRecount(declared, catalogue, rules[0])

    @property
    def checks_sums(self) -> bool:
        return self._sums is not None

    def leave_sums_unchecked(self) -> None:
        """The log does not say which rounds a shadow has learned."""
        self._sums = None

    def start_from(self, load: AppliedLoad, sums: Arrays) -> None:
        """Begin with a loaded model's sums, which hold nothing of what came before the load."""
        self._load = load
        if self._sums:
            for position in {int(path.partition(".")[0]) for path in sums}:
                self._sums.start_from(position, sums)

    def count(self, entry: JoinedDecision) -> None:
        """Add a settled round. A list's round earns its best reward."""
        decision, best = entry.decision, max(entry.rewards)
        self.rounds += 1
        self.reward += best
        if decision.user is not None and not entry.is_forgotten:
            _add(self._users[decision.user], best)
        if entry.may_be_erased:
            self._unchecked_users.add(decision.user)
        rows = [self._held.row_of(arm, decision.catalogue) for arm in decision.arms]
        for arm, row, reward in zip(decision.arms, rows, entry.rewards, strict=True):
            if row is not None:
                _add(self._arms[arm], reward)
        if decision.offset >= self._load.contexts:
            self._learn(decision.features, rows, self._picked_rows(decision) or rows, entry.rewards)

    def learn_logged(self, row: WarmStartRow) -> None:
        """A warm start's row has no version, so it cannot tell apart two arms of one id."""
        if row.offset < self._load.rewards:
            return
        arms = [str(arm) for arm in row.logged.arms]
        self.leave_unchecked(arm for arm in arms if not self._held.is_only_one(arm))
        rows = list(map(self._held.row_of, arms))
        self._learn(row.logged.features, rows, rows, row.rewards)

    def leave_unchecked(self, arms: Iterable[str]) -> None:
        self._unchecked.update(map(self._held.row_of, arms))

    def differences(self, stored: StoredState) -> Iterator[Difference]:
        label, arms = self._spec.label, self._held.ids
        total = {"all": (self.rounds, self.reward)}
        yield from _compare("rounds", label, total, ["all"], stored.tallies(label, "columns")[:1])
        yield from _compare("arms", label, self._arms, arms, stored.tallies(label, "arms"))
        users = stored.tallies(label, "users")
        yield from _compare("users", label, self._users, stored.users, users, self._unchecked_users)
        for position, arm, path in self._sums.differing(stored, label) if self._sums else ():
            if arm in self._unchecked:
                continue
            name = (arms[arm] if arm < len(arms) else None) or f"#{arm}"
            place = f" at position {position + 1}" if position else ""
            yield "model", f"{label}, {name!r}{place}: the stored {path} is not the log's"

    def _picked_rows(self, decision: DecisionEvent) -> _Rows:
        """Return what each position of a ranked list picked, which may have been shown above."""
        if not decision.memo or self._spec.policy.list != "ranked":
            return []
        starts = range(_OWN_ARM_AT, len(decision.memo), len(decision.memo) // len(decision.arms))
        rows = (unpack_from("<i", decision.memo, start)[0] for start in starts)
        return [row if self._held.keeps(row, decision.catalogue) else None for row in rows]

    def _learn(
        self, features: Mapping[str, Any], shown: _Rows, picked: _Rows, rewards: Rewards
    ) -> None:
        for slot, (row, reward) in enumerate(zip(picked, rewards, strict=False)):
            position = 0 if self._spec.policy.fills_list else slot
            if position and self._spec.policy.list == "ranked":
                # A position learns about the arm that it picked, even if that had to be replaced,
                # and earns only what it adds to the positions above.
                gain = max(0.0, reward - max(rewards[:position]))
                reward = gain if row == shown[position] else 0.0
            if self._sums and row is not None:
                self._sums.add(position, row, features, reward)


def is_close(logged: Any, stored: Any, scale: Any) -> Any:
    return np.abs(logged - stored) <= _ROUNDING * (1 + scale)


def _add(tally: list[float], reward: float) -> None:
    tally[0] += 1
    tally[1] += reward


def _compare(
    check: str,
    label: str,
    logged: Mapping[str, Sequence[float]],
    names: Sequence[str | None],
    rows: Floats,
    unchecked: Container[str | None] = (),
) -> Iterator[Difference]:
    held: dict[str, Sequence[float]] = {}
    for row in np.flatnonzero(rows.any(axis=1)).tolist():
        name = names[row] if row < len(names) else None
        held[f"#{row}" if name is None or name in held else name] = rows[row].tolist()
    for name in {**logged, **held}:
        if name in unchecked:
            continue
        (rounds, reward), theirs = logged.get(name, (0, 0.0)), held.get(name, (0, 0.0))
        if rounds != theirs[0] or not abs(reward - theirs[1]) <= _ROUNDING * rounds:
            whose = label if check == "rounds" else f"{label}, {name!r}"
            yield check, f"{whose}: {describe((rounds, reward), theirs)}"


def describe(logged: Sequence[float], stored: Sequence[float]) -> str:
    return (
        f"the log has {logged[0]:,.12g} rounds that earned {logged[1]:,.12g}, "
        f"and the state {stored[0]:,.12g} that earned {stored[1]:,.12g}"
    )


class _ArmMeansRecount:
    """Each arm's plays and reward, by position."""

    def __init__(self, declared: MeanSumPaths) -> None:
        self._paths = declared.plays, declared.rewards
        self._tallies: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0, 0.0])

    def start_from(self, position: int, loaded: Arrays) -> None:
        by_arm = np.column_stack([loaded[f"{position}.{path}"] for path in self._paths])
        self._tallies.update(((position, arm), tally) for arm, tally in enumerate(by_arm.tolist()))

    def add(self, position: int, arm: int, features: Mapping[str, Any], reward: float) -> None:
        _add(self._tallies[position, arm], reward)

    def differing(self, stored: StoredState, label: str) -> Iterator[tuple[int, int, str]]:
        positions, arms = np.max([(0, 0), *self._tallies], axis=0) + 1
        for position in range(positions):
            for column, path in enumerate(self._paths):
                for arm, held in enumerate(stored.array(label, f"{position}.{path}", arms)):
                    tally = self._tallies.get((position, arm), (0, 0.0))
                    if not is_close(tally[column], held, tally[0]):
                        yield position, arm, path


class _RidgeRecount:
    """Each arm's Σzzᵀ, by position, where z is the context followed by the reward.

    That one matrix holds Σxxᵀ and Σrx, and its diagonal bounds the rounding in each.
    """

    def __init__(
        self, declared: RegressionSumPaths, catalogue: Catalogue, rules: FeatureRules
    ) -> None:
        self._encode = ModelRegistry(catalogue, rules=rules).encode_known
        self._width, self._declared = catalogue.columns.width(), declared
        self._sums: dict[tuple[int, int], Floats] = {}
        self._waiting: dict[tuple[int, int], list[tuple[bytes, float]]] = defaultdict(list)
        self._added = 0

    def start_from(self, position: int, loaded: Arrays) -> None:
        grams, moments = (loaded[f"{position}.{path}"] for path in self._declared[:2])
        grams, moments = grams[:, : self._width, : self._width], moments[:, : self._width]
        for arm, (gram, moment) in enumerate(zip(grams, moments, strict=True)):
            sums = self._sums[position, arm] = np.zeros((self._width + 1, self._width + 1))
            sums[: len(gram), : len(gram)], sums[-1, : len(gram)] = gram, moment
            # Σr² is not stored, but is at least (Σrx)²/Σx².
            sums[-1, -1] = np.max(moment**2 / np.maximum(gram.diagonal(), _ROUNDING), initial=0)

    def add(self, position: int, arm: int, features: Mapping[str, Any], reward: float) -> None:
        self._waiting[position, arm].append((self._encode(features), reward))
        self._added += 1
        if self._added % _BATCH == 0:
            self._flush()

    def differing(self, stored: StoredState, label: str) -> Iterator[tuple[int, int, str]]:
        self._flush()
        width, nothing = self._width, np.zeros((self._width + 1, self._width + 1))
        gram_path, moment_path = self._declared.gram, self._declared.moment
        positions, arms = np.max([(0, 0), *self._sums], axis=0) + 1
        for position in range(positions):
            grams = stored.array(label, f"{position}.{gram_path}", arms, width, width)
            moments = stored.array(label, f"{position}.{moment_path}", len(grams), width)
            halvings = stored.array(label, halvings_path(f"{position}.{gram_path}"), len(grams))
            for arm, (gram, moment) in enumerate(zip(grams, moments, strict=False)):
                if halvings[arm]:  # the label once had a half-life
                    continue
                sums = self._sums.get((position, arm), nothing)
                scale = np.sqrt(np.outer(sums.diagonal(), sums.diagonal()))
                if not is_close(sums[:-1, :-1], gram[:width, :width], scale[:-1, :-1]).all():
                    yield position, arm, gram_path
                if not is_close(sums[-1, :-1], moment[:width], scale[-1, :-1]).all():
                    yield position, arm, moment_path

    def _flush(self) -> None:
        for place, warm_start_rows in self._waiting.items():
            xs, rewards = zip(*warm_start_rows, strict=True)
            cells = np.frombuffer(b"".join(xs), CELL)
            rows = np.repeat(np.arange(len(xs)), [len(x) // CELL.itemsize for x in xs])
            z = np.zeros((len(xs), self._width + 1))
            np.add.at(z, (rows, cells["column"]), cells["value"])
            z[:, 0], z[:, -1] = self._declared.intercept, rewards
            self._sums[place] = self._sums.get(place, 0) + z.T @ z
        self._waiting.clear()
