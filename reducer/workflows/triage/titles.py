"""Give each bug a title of its own. A vague message may stand for several bugs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from reducer.workflows.triage.rows import DistinctBug


def distinct_titles(bugs: Sequence[DistinctBug]) -> dict[str, str]:
    """Return a longer title, by its bug's id, for each bug that shares its own with another."""
    by_title = defaultdict(list)
    for bug in bugs:
        by_title[bug.result.title].append(bug)
    found = {}
    for title, alike in by_title.items():
        types = {bug.id: _types(bug) for bug in alike} if len(alike) > 1 else {}
        for name, words in types.items():
            is_telling = list(types.values()).count(words) == 1
            found[name] = f"{title} ({words if is_telling else name})"
    return found


def _types(bug: DistinctBug) -> str:
    sketch = bug.details.sketch
    inputs = [box.detail for box in sketch if box.role == "input"]
    types = f"{', '.join(inputs[:3])} to {sketch[-1].detail}" if inputs else bug.id
    return re.sub(r"(?<=[\[,])[^\d\s\],][^\],]*", "?", types)  # the names of dims say nothing
