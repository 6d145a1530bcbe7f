"""The same bug to the end, and an issue that names its cause."""

from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, chain, cli, fake_compiler, kinds, model, reproducer, script, shapes

import reducer
from reducer.formats.mlir.printing import with_inline_numbers


def issue(result):
    return Path(result.bundle, "issue.md").read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "says", "nodes"),
    [("gru_bidirectional", "bidirectional", 1), ("untyped_contrib", "has no type", 2)],
)
def test_the_title_and_needs_name_the_cause(name, says, nodes):
    result = reducer.reduce(CASES / f"{name}.onnx", stage="compilation", backend="rocm", no_pass_test=True)
    assert (result.verified, result.after.nodes, result.repository) == (True, nodes, "llvm/torch-mlir")
    assert says in result.title and says in result.needs[0] and "rocm" not in result.title
    assert "dense_resource" not in issue(result) and "passes without the" not in issue(result)


@pytest.mark.parametrize(
    "noise",
    [
        "$(date +%Y-%m-%dT%H:%M:%S.%NZ)",
        "$(mktemp -u scratch-XXXXXXXX)",
        "$(cat /proc/sys/kernel/random/uuid)",
        "$$ms",
        "build_$(date +%Y%m%d_%H%M%S)",
    ],
)
def test_noise_in_a_steady_failure_is_not_flakiness(noise):
    result = reducer.reduce(chain(9, {4: "Sin"}), oracle=fake_compiler(Sin=f"no sine ({noise}) here"))
    assert (result.verified, result.failure_rate, result.after.nodes) == (True, 1, 1)
    assert result.probes < 20 and "*" not in result.title


def test_a_code_in_a_message_stays_while_a_position_may_move():
    def coded(proto):
        return next(
            (f"conv mode {code}" for kind, code in (("Sin", 3), ("Cos", 4)) if kind in kinds(proto)), None
        )

    def placed(proto):
        return "Sin" in kinds(proto) and f"node {kinds(proto).index('Sin')} is bad"

    path = chain(30, {2: "Cos", 25: "Sin"})
    assert [kinds(reproducer(reducer.reduce(path, oracle=one))) for one in (coded, placed)] == [
        ["Sin"],
        ["Sin"],
    ]


@pytest.mark.parametrize(("place", "status"), [("Verifier.cpp", "reduced"), ("Other.cpp", "different")])
def test_a_debug_builds_assertion_is_the_crash_if_the_places_agree(place, status):
    stack = " #0 0x00007f356b1747fb npu::verify(int) Verifier.cpp:0:0"
    oracle = script(
        "crash.sh", f'grep -aq Sin "$1" || exit 0; echo "Stack dump:"; echo "{stack}"; kill -SEGV $$'
    )
    Path("log").write_text(f"tool: /src/{place}:7: void check(): Assertion `x' failed.\n")
    result = reducer.reduce(chain(3, {1: "Sin"}), oracle=str(oracle), from_log="log")
    assert result.status == status and (status == "reduced" or "--toolchain" in result.message)


def test_a_stopped_search_says_so():
    slow = script("slow.sh", 'grep -aq Sin "$1" || exit 0; sleep 0.3; echo "error: no sine"; exit 1')
    done = cli(chain(39, {20: "Sin"}), "--oracle", slow, "--budget", "0.1")
    text = Path("chain-repro/issue.md").read_text()
    assert (
        "not minimal" in done.stdout and "may not be minimal" in text and "stopped by its time budget" in text
    )
    assert "Reduced by" not in text and "fails to compile" not in text


def test_keep_going_names_every_place():
    result = reducer.reduce(
        chain(9, {2: "Sin", 6: "Sin"}), oracle=fake_compiler(Sin="no sine"), keep_going=True
    )
    assert result.places == ["node2", "node6"] and "`node6`" in issue(result)


def test_ranks_and_heads_shrink():
    path = model(
        "g (float[1,1,8,768] x) => (float[1,1,8,768] y) { y = custom.Heads <num_heads = 12> (x) }",
        domains=', "custom" : 1',
    )
    proto = reproducer(reducer.reduce(path, oracle=lambda proto: bool(proto.graph.node[0].attribute)))
    assert (shapes(proto.graph.input), proto.graph.node[0].attribute[0].i) == ([[1]], 1)


def test_a_failing_branch_loses_its_bodies_and_unused_results():
    path = model(
        """g (bool c, float[2] x) => (float[2] y, float[2] z) { y, z = If (c) <
          then_branch = a () => (float[2] p, float[2] q) { p = Neg (x) q = Abs (x) },
          else_branch = b () => (float[2] r, float[2] s) { r = Sin (x) s = Cos (x) }> }"""
    )
    proto = reproducer(reducer.reduce(path, oracle=lambda proto: "If" in kinds(proto)))
    assert (kinds(proto), len(proto.graph.node[0].output)) == (["If"], 1)


def test_weights_in_a_list_shrink():
    numbers = ", ".join(map(str, np.linspace(0.1, 0.9, 500)))
    path = model(
        f"g (float[500] x) => (float[500] y) "
        f"{{ w = Constant <value_floats = [{numbers}]> () y = Mul (x, w) }}"
    )
    result = reducer.reduce(
        path,
        oracle=lambda proto: (
            "Mul" in kinds(proto)
            and len(proto.graph.input) == 1
            and len(set(proto.graph.node[-1].input)) == 2
        ),
    )
    assert result.after.bytes < 200


def test_small_resources_are_shown_as_numbers():
    module = "x = dense_resource<c0> : tensor<2xf32>\n"
    module += '{-#\n dialect_resources: {\n builtin: {\n c0: "0x08000000CDCCCC3D0000803F"\n }\n }\n#-}\n'
    assert with_inline_numbers(module) == "x = dense<[0.1, 1.0]> : tensor<2xf32>\n"


def test_a_vague_message_keeps_its_first_cause():
    """Without its bias the op is refused too, in the same words, for another reason."""

    def oracle(proto):
        node = next((node for node in proto.graph.node if node.op_type == "Gemm"), None)
        is_refused = node and (len(node.input) < 3 or any(one.name == "alpha" for one in node.attribute))
        return is_refused and "failed to legalize Gemm"

    path = model(
        "g (float[2,2] a, float[2,2] b, float[2] c) => (float[2,2] y) { y = Gemm <alpha = 2.0> (a, b, c) }"
    )
    assert reducer.reduce(path, oracle=oracle).needs == ["passes without alpha=2 on Gemm"]
