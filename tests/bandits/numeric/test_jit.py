from numba.core.caching import CompileResultCacheImpl

from evenhand.bandits.numeric.jit import specialise


def double(number):
    return 2 * number


def test_a_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(CompileResultCacheImpl, "_locator_classes", [])
    assert specialise(double, 0)(21) == 42
