"""Each option keeps its promise whichever other option is given with it."""

import itertools
import json
import random
import zipfile
from pathlib import Path

import onnx
import pytest
from helpers import chain, kinds, script

import reducer

COMPILER = """case " $* " in *" --fuse "*) ;; *) exit 0 ;; esac
if grep -aq Sin "$1"; then echo "error: no sine"; exit 1; fi
if grep -aq Cos "$1"; then echo "error: no cosine"; exit 1; fi"""


def stored(result, name):
    return Path(result.bundle, name).read_text()


def finds_the_second_bug(result, seen):
    assert [blocker["signature"] for blocker in result.blockers] == ["no cosine"]
    assert "Cos" in kinds(onnx.load(Path(result.bundle, "blockers/2/repro.onnx")))


def names_no_node(result, seen):
    with zipfile.ZipFile(Path(result.bundle, "repro.zip")) as archive:
        assert not [name for name in archive.namelist() if b"node2" in archive.read(name)]


def runs_only_that_pass(result, seen):
    assert set(result.statistics) <= {"strip-names"}


def skips_that_pass(result, seen):
    assert "drop-flags" not in result.statistics and result.flags.removed == []


def lists_the_flag(result, seen):
    assert "drop --fuse" in result.workarounds and "- drop --fuse" in stored(result, "issue.md")


def logs_each_probe(result, seen):
    candidates = sum(counts["candidates"] for counts in result.statistics.values())
    assert 0 < candidates <= sum(bool(progress.probe) for progress in seen)


def uses_the_regex(result, seen):
    assert result.signature == "no (co)?sine" and "no (co)?sine" in stored(result, "repro.sh")


def drops_or_keeps_the_variable(result, seen):
    assert result.env.kept | result.env.removed == {"NOISE": "1"}


def ends_in_time(result, seen):
    assert result.status == "reduced"


def writes_there(result, seen):
    assert result.bundle == "elsewhere" and json.loads(stored(result, "result.json"))["verified"]


PROMISES = {
    "keep_going": (True, finds_the_second_bug),
    "anonymous": (True, names_no_node),
    "passes": (["strip-names"], runs_only_that_pass),
    "skip_passes": (["drop-flags"], skips_that_pass),
    "workarounds": (True, lists_the_flag),
    "verbose": (True, logs_each_probe),
    "match": ("no (co)?sine", uses_the_regex),
    "env": ({"NOISE": "1"}, drops_or_keeps_the_variable),
    "budget": (600, ends_in_time),
    "output": ("elsewhere", writes_there),
}
# --match gives both bugs one signature, by design.
PAIRS = [pair for pair in itertools.combinations(PROMISES, 2) if pair != ("keep_going", "match")]
WITH_BLOCKERS = [pair for pair in PAIRS if "keep_going" in pair]


@pytest.mark.parametrize(
    "pair", WITH_BLOCKERS + random.Random(0).sample(PAIRS[len(WITH_BLOCKERS) :], 12), ids="+".join
)
def test_two_options_together(pair):
    seen, options = [], {name: PROMISES[name][0] for name in pair}
    result = reducer.reduce(
        chain(6, {2: "Sin", 4: "Cos"}, shape=(1,)),
        oracle=str(script("compiler.sh", COMPILER)),
        flags=["--fuse", "--noise"],
        progress=seen.append,
        **options,
    )
    assert result.verified
    for name in pair:
        PROMISES[name][1](result, seen)


@pytest.mark.parametrize("options", [{}, {"passes": "drop-optional-parts"}, {"skip_passes": "lower-ranks"}])
def test_a_vague_message_keeps_its_cause_whichever_passes_run(options):
    """The tool refuses an axis, and in the same words an op without keepdims. Only the first is the bug."""

    def oracle(proto):
        given = {attribute.name for node in proto.graph.node for attribute in node.attribute}
        is_refused = "select_last_index" in given or ("keepdims" not in given and "axis" not in given)
        return "failed to legalize operation" if "ArgMax" in kinds(proto) and is_refused else None

    node = "y = ArgMax <axis = 0, keepdims = 1, select_last_index = 1> (x)"
    text = f'<ir_version: 9, opset_import: ["" : 19]> g (float[1] x) => (int64[1] y) {{ {node} }}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    result = reducer.reduce("model.onnx", oracle=oracle, **options)
    assert "select_last_index" in stored(result, "repro.onnxtxt")
