"""The benchmark reads Vowpal Wabbit's weights itself, which must not change its ranking."""

import numpy as np
import pytest

from benchmarks.ranking_peers import VowpalLogistic
from evenhand import simulate


def test_scores_from_the_weights_differ_from_its_own_predictions_by_a_constant():
    class Checked(VowpalLogistic):
        def learn(self, request, rewards):
            self.last = request
            super().learn(request, rewards)

    peer = Checked("-l 0.5")
    simulate("news", lambda: peer, rounds=300, candidates=30, delay=0)
    request = peer.last
    examples = [peer._example(request, peer._groups(request), arm, 0) for arm in request.arms]
    predicted = np.array([peer._workspace.predict(example) for example in examples])
    scores = peer.scores(request)
    assert scores.std() > 0.05
    assert scores - scores[0] == pytest.approx(predicted - predicted[0], abs=1e-3)
