import re
from pathlib import Path

import portside

SOURCE = Path(portside.__file__).parent
KINDS = re.compile(r"\b(Managed|Process|Image|Bubblewrap|Container|Kubernetes)Engine\b")


def test_only_the_runners_and_the_choice_between_them_name_a_kind_of_engine():
    naming = {path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if KINDS.search(path.read_text())}
    assert {str(path) for path in naming if path.parts[0] != "engines"} == {
        f"supervisor/daemon/{name}.py" for name in ("loop", "managed_runner", "process_runner")
    }
