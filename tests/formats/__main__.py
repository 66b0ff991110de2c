"""Add the samples that tests/samples/ lacks: for a new policy, or a new version of a format.

    python -m tests.formats

It never rewrites one. It starts a broker if it needs one, unless TEST_KAFKA names one.
"""

from benchmarks.system import kafka
from evenhand.streams.state.manifest import FORMAT
from tests.formats.name_sample import write_name_sample
from tests.formats.reader import SAMPLES
from tests.formats.recommender_samples import missing_samples

if __name__ == "__main__":
    for path, make in missing_samples().items():
        path.parent.mkdir(exist_ok=True)
        make().save(path)
        print(f"wrote {path}")
    if not (folder := SAMPLES / f"name-{FORMAT}").exists():
        with kafka() as new_system, new_system() as system:
            write_name_sample(system, folder)
        print(f"wrote {folder}")
