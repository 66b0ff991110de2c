"""The figures of Gutowski, Amghar, Camp and Chhel (APIA 2018, hal-01830873; SAC 2019)."""

MEASURES = ("accuracy", "diversity", "p10", "p25", "p50", "p75", "p90")

# By dataset, whether its context is truncated, and policy.
_TABLE: dict[tuple[str, bool], dict[str, tuple[float, ...]]] = {
    ("control", False): {
        "linucb": (1, 0.997, 1, 1, 1, 1, 1),
        "sw-linucb": (0.991, 0.997, 0.98, 0.99, 0.99, 1, 1),
        "ucb": (0.25, 0.001, 0, 0, 0, 0.25, 1),
    },
    ("control-truncated", False): {
        "linucb": (0.749, 0.88, 0.35, 0.52, 0.88, 1, 1),
        "sw-linucb": (0.746, 0.96, 0.43, 0.50, 0.82, 0.99, 1),
    },
    ("rsasm", False): {
        "linucb": (0.78, 0.86, 0.04, 0.77, 0.95, 0.99, 1),
        "sw-linucb": (0.76, 0.88, 0.06, 0.68, 0.92, 0.98, 1),
        "ucb": (0.52, 0.001, 0, 0, 0.80, 1, 1),
    },
    ("rsasm", True): {
        "linucb": (0.629, 0.33, 0.01, 0.06, 0.92, 0.97, 0.99),
        "sw-linucb": (0.567, 0.69, 0.08, 0.33, 0.61, 0.85, 0.95),
    },
    ("poker-hand", False): {
        "linucb": (0.53, 0.06, 0, 0, 0.90, 1, 1),
        "sw-linucb": (0.48, 0.34, 0, 0.22, 0.50, 0.72, 0.87),
        "ucb": (0.47, 0.001, 0, 0, 0.60, 1, 1),
    },
    ("poker-hand", True): {
        "linucb": (0.50, 0.01, 0, 0, 0.84, 1, 1),
        "sw-linucb": (0.48, 0.33, 0, 0.26, 0.50, 0.67, 0.85),
    },
    ("covertype", False): {
        "linucb": (0.72, 0.44, 0, 0, 1, 1, 1),
        "sw-linucb": (0.69, 0.47, 0, 0.40, 0.89, 1, 1),
        "ucb": (0.41, 0.001, 0, 0, 0, 0.9, 0.9),
    },
    ("covertype", True): {
        "linucb": (0.60, 0.35, 0, 0, 1, 1, 1),
        "sw-linucb": (0.56, 0.41, 0, 0.25, 0.62, 0.88, 1),
    },
}


def published(dataset: str, truncated: bool) -> dict[str, dict[str, float]]:
    """Return the measures by policy; nothing, for a case that the paper lacks."""
    rows = _TABLE.get((dataset, truncated), {})
    return {policy: dict(zip(MEASURES, row, strict=True)) for policy, row in rows.items()}
