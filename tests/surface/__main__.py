"""Add what is new to public.txt. It never removes a line.

    python -m tests.surface

It starts a broker, unless TEST_KAFKA names one.
"""

from benchmarks.system import kafka
from tests.surface import LIST, declared, listed, observed

if __name__ == "__main__":
    with kafka() as new_system, new_system() as system:
        new = (declared.lines() | observed.lines(system)) - listed()
    LIST.write_text("".join(f"{line}\n" for line in sorted(listed() | new)))
    print(*sorted(new), f"{len(new)} lines added", sep="\n")
