"""worker.py: start editor/ in a toolchain's own Python, where this package is not installed."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location(
        "editor", Path(__file__).with_name("editor") / "__init__.py"
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("editor.main").main()
