"""The example policy of docs/maintaining.md, imported from the page itself."""

import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory

from evenhand.bandits.policies import POLICIES

PAGE = Path(__file__).parents[2] / "docs" / "maintaining.md"


def import_example():
    section = PAGE.read_text(encoding="utf-8").partition("## Adding a policy")[2]
    source = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    name, class_name = re.search(r'Register it as `"(.+?)": (\w+)`', section).groups()
    with TemporaryDirectory() as folder:
        path = Path(folder, "documented_policy.py")
        path.write_text(source, encoding="utf-8")
        spec = spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = module_from_spec(spec)
        spec.loader.exec_module(module)
    return name, getattr(module, class_name)


EXAMPLE_NAME, EXAMPLE = import_example()
WITH_EXAMPLE = POLICIES | {EXAMPLE_NAME: EXAMPLE}
