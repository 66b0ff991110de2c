"""Every policy, by name. A new one is a file in this folder and a line in `POLICIES`."""

from evenhand.bandits.policies.base import Policy
from evenhand.bandits.policies.click_rate import ClickRate
from evenhand.bandits.policies.collaborative import Collaborative
from evenhand.bandits.policies.epsilon_greedy import EpsilonGreedy
from evenhand.bandits.policies.exp3 import Exp3
from evenhand.bandits.policies.hybrid_linucb import HybridLinUCB
from evenhand.bandits.policies.kl_ucb import KLUCB
from evenhand.bandits.policies.lin_thompson import LinThompson
from evenhand.bandits.policies.linucb import LinUCB
from evenhand.bandits.policies.neural import Neural
from evenhand.bandits.policies.newest import Newest
from evenhand.bandits.policies.personal import Personal
from evenhand.bandits.policies.popular import Popular
from evenhand.bandits.policies.portfolio import Portfolio
from evenhand.bandits.policies.sw_linucb import SlidingWindowLinUCB
from evenhand.bandits.policies.sw_ucb import SlidingWindowUCB
from evenhand.bandits.policies.thompson import Thompson
from evenhand.bandits.policies.tsrc import RestrictedThompson
from evenhand.bandits.policies.ucb import UCB
from evenhand.bandits.policies.uniform import Uniform

POLICIES: dict[str, type[Policy]] = {
    "random": Uniform,
    "popular": Popular,
    "click-rate": ClickRate,
    "newest": Newest,
    "epsilon-greedy": EpsilonGreedy,
    "ucb": UCB,
    "kl-ucb": KLUCB,
    "exp3": Exp3,
    "thompson": Thompson,
    "sw-ucb": SlidingWindowUCB,
    "linucb": LinUCB,
    "sw-linucb": SlidingWindowLinUCB,
    "lin-thompson": LinThompson,
    "tsrc": RestrictedThompson,
    "neural": Neural,
    "hybrid-linucb": HybridLinUCB,
    "personal": Personal,
    "collaborative": Collaborative,
    "portfolio": Portfolio,
}
