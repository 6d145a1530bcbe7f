"""A kind of failure and a format can each be added as docs/architecture.md says."""

import gzip
import json
from pathlib import Path

from helpers import chain, cli, fake_compiler, kinds, replay, reproducer, script, with_entry_points

import reducer
from reducer.failures import kinds as failure_kinds
from reducer.failures import shell
from reducer.failures.failure import Failure
from reducer.failures.signature import Signature


class Leak(Failure):
    name = "leak"

    @classmethod
    def read(cls, ended):
        if "bytes leaked" not in ended.output:
            return None
        return cls(ended.stage, Signature(cls.name, ("leaks memory",)), "leaks memory")

    def shell_test(self):
        return shell.printed("bytes leaked")

    @property
    def symptom(self):
        return " leaks memory"


def test_a_kind_of_failure_is_one_class_and_one_line(monkeypatch):
    monkeypatch.setattr(failure_kinds, "KINDS", (Leak, *failure_kinds.KINDS))
    oracle = script("tool.sh", 'grep -aq Sin "$1" || exit 0; echo "$$ bytes leaked"; exit 1')
    result = reducer.reduce(chain(5, {2: "Sin"}), oracle=str(oracle))
    assert (result.verified, result.title, kinds(reproducer(result))) == (True, "Sin leaks memory", ["Sin"])
    assert (replay(result.bundle).returncode, reducer.verify(result.bundle).status) == (1, "fails")


FORMAT = """
import gzip
from reducer.formats.onnx.format import Onnx
from reducer.system import folders

class Packed(Onnx):
    suffixes = (".onnxgz",)
    filename = "repro.onnx"

    def load(self, path, environment):
        if path.suffix == ".onnxgz":
            packed, path = path, folders.new_scratch() / "model.onnx"
            path.write_bytes(gzip.decompress(packed.read_bytes()))
        return super().load(path, environment)

PACKED = Packed()
"""


def test_a_format_is_one_module_and_one_entry_point():
    Path("packed.py").write_text(FORMAT)
    Path("m.onnxgz").write_bytes(gzip.compress(chain(5, {2: "Sin"}).read_bytes()))
    env = with_entry_points("reducer.formats", {"packed": "packed:PACKED"}, Path.cwd())
    result = json.loads(cli("m.onnxgz", "--oracle", fake_compiler(Sin="no sine"), "--json", env=env).stdout)
    assert (result["verified"], result["after"]["nodes"]) == (True, 1)
