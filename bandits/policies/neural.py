"""A small neural network for each arm, for rewards that are not linear in the features.

What is stored is the sum of the steps that each weight has taken. The starting weights are a
fixed function of their place, so that arms and columns can be added at any time.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from evenhand.bandits.numeric.draws import scramble
from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import (
    ARMS,
    COLUMNS,
    Floats,
    Ints,
    Records,
    derived,
    scratch,
    summed,
)
from evenhand.bandits.policies.base import (
    ArmEstimate,
    Observation,
    Policy,
    Positive,
    Probability,
    Request,
    policy_state,
    share_among_best,
)

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue


class Neural(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest σ(uᵀσ(Wᵀx)), or with probability ε a uniform one.

    Each reward moves its arm's W and u one step down the gradient of half the squared error.
    Reproductions of the paper report that it divides the step by a probability. This does not:
    with a small ε, one such step would saturate the network.

    Parameters
    ----------
    units
        The size of the hidden layer.
    rate
        The length of a step.
    epsilon
        The chance ε.

    References
    ----------
    Allesiardo, Féraud and Bouneffouf (2014), arXiv:1409.8191, where it is NeuralBandit1.
    """

    units: Annotated[int, Meta(ge=1, le=4096)] = 100
    rate: Positive = 1.0
    epsilon: Probability = 0.05

    splits: ClassVar[bool] = False  # steps taken from different weights do not add up

    def state_layout(self, partitions: int) -> "NeuralState":
        return NeuralState(
            rate=self.rate,
            epsilon=self.epsilon,
            hidden_steps=summed(ARMS, COLUMNS, self.units),
            output_steps=summed(ARMS, self.units),
            hidden_weights=derived(ARMS, COLUMNS, self.units),
            output_weights=derived(ARMS, self.units),
            activations=scratch(self.units),
        )

    def structure(self) -> dict[str, Any]:
        return {"units": self.units}


def starting_weights(arms: Ints, rows: int, units: int) -> Floats:
    """Return weights spread evenly over ±0.5. Row 0 is an arm's u, and the rest are its W."""
    arm, row, unit = np.ix_(arms, np.arange(rows), np.arange(units))
    words = scramble(((arm + 1) << 32 | row << 16 | unit).astype(np.uint64))
    return np.asarray(words / 2.0**64 - 0.5)


@helper
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@policy_state
class NeuralState(NamedTuple):
    rate: float
    epsilon: float
    hidden_steps: Floats
    output_steps: Floats
    hidden_weights: Floats  # W
    output_weights: Floats  # u
    activations: Floats

    def feed_forward(self, arm: int, x: Records) -> float:
        """Return the arm's output, and leave its hidden layer in `activations`."""
        hidden, output_weights, total = self.activations, self.output_weights[arm], 0.0
        for unit in range(len(hidden)):
            hidden[unit] = 0.0
        for cell in x:
            weights, value = self.hidden_weights[arm, cell.column], cell.value
            for unit in range(len(hidden)):
                hidden[unit] += value * weights[unit]
        for unit in range(len(hidden)):
            hidden[unit] = _sigmoid(hidden[unit])
            total += output_weights[unit] * hidden[unit]
        return _sigmoid(total)

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            index[i] = self.feed_forward(arm, request.x)

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        share_among_best(index, chances, self.epsilon)

    def learn(self, observation: Observation) -> None:
        arm, hidden = observation.arm, self.activations
        output = self.feed_forward(arm, observation.x)
        step = self.rate * (observation.reward - output) * output * (1 - output)
        for unit in range(len(hidden)):
            active = hidden[unit]
            # From here on, `hidden` holds each unit's step for a feature of 1.
            hidden[unit] = step * self.output_weights[arm, unit] * active * (1 - active)
            self.output_weights[arm, unit] += step * active
            self.output_steps[arm, unit] += step * active
        for cell in observation.x:
            weights, steps = (
                self.hidden_weights[arm, cell.column],
                self.hidden_steps[arm, cell.column],
            )
            value = cell.value
            for unit in range(len(hidden)):
                weights[unit] += value * hidden[unit]
                steps[unit] += value * hidden[unit]

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return [ArmEstimate(output) for output in index.tolist()]

    def on_renumber(self, arms: Ints, columns: Ints) -> None:
        """Keep the weights as they were, though their new places start from others."""
        held, known = np.flatnonzero(arms >= 0), np.flatnonzero(columns >= 0)
        size = 2 + max(len(columns), columns.max()), self.output_steps.shape[1]
        old, new = starting_weights(arms[held], *size), starting_weights(held, *size)
        self.output_steps[held] += old[:, 0] - new[:, 0]
        self.hidden_steps[np.ix_(held, known)] += old[:, 1 + columns[known]] - new[:, 1 + known]

    def rebuild(self, totals: "NeuralState", arms: Ints, catalogue: "Catalogue") -> None:
        _, columns, units = self.hidden_weights.shape
        start = starting_weights(arms, 1 + columns, units)
        self.output_weights[arms] = start[:, 0] + totals.output_steps
        self.hidden_weights[arms] = start[:, 1:] + totals.hidden_steps
