"""The tests start roles as the benchmarks do."""

from benchmarks.system import Role, System

__all__ = ["Role", "System"]
