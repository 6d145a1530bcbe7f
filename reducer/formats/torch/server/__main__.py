"""Do the task that client.py has left in this folder. A failure ends with one line that says why."""

import pickle
import sys
import traceback
from pathlib import Path

from reducer.errors import first_line
from reducer.formats.torch.client import ANSWER, REQUEST
from reducer.formats.torch.server import tasks

with Path(REQUEST).open("rb") as request:
    task, arguments = pickle.load(request)
try:
    result = getattr(tasks, task)(*arguments)
except Exception as error:
    traceback.print_exc()
    sys.exit(f"{type(error).__name__}: {first_line(error)}")
with Path(ANSWER).open("wb") as answer:
    pickle.dump(result, answer, protocol=5)
