"""Edits of MLIR shapes, dtypes and control flow, and what they must leave alone."""

import sys
from pathlib import Path

import numpy as np
import pytest

import reducer
from reducer.core import Case, edits
from reducer.formats.mlir.program import load_mlir


def load(text):
    Path("m.mlir").write_text(text)
    return load_mlir(Path("m.mlir"), Path(sys.executable))


def function(arguments, body, result, attributes=""):
    return f"func.func @f({arguments}) -> {result} {attributes} {{\n{body}\nreturn %r : {result}\n}}"


def vt(dims, element="f32"):
    return f"!torch.vtensor<[{dims}],{element}>"


def kinds(program):
    return [op.kind for op in program.graph.ops.values()]


def result_type(program):
    return str(program.graph.type_of(program.graph.outputs[0]))


CONCAT = function(
    "%a: tensor<12x5xf32>",
    "%r = stablehlo.concatenate %a, %a, dim = 0 : (tensor<12x5xf32>, tensor<12x5xf32>) -> tensor<24x5xf32>",
    "tensor<24x5xf32>",
)
TOSA = function(
    "%a: tensor<12x5xf32>",
    """%s = "tosa.const_shape"() {values = dense<[5, 12]> : tensor<2xindex>} : () -> !tosa.shape<2>
    %r = tosa.reshape %a, %s : (tensor<12x5xf32>, !tosa.shape<2>) -> tensor<5x12xf32>""",
    "tensor<5x12xf32>",
)
LINALG = function(
    "%a: tensor<12xf32>, %k: tensor<3xf32>",
    """%e = arith.constant dense<0.0> : tensor<10xf32>
    %r = linalg.conv_1d ins(%a, %k : tensor<12xf32>, tensor<3xf32>)
      outs(%e : tensor<10xf32>) -> tensor<10xf32>""",
    "tensor<10xf32>",
)
VIEW = function(
    f"%a: {vt('12,5')}",
    f"""%m = torch.constant.int 5
    %n = torch.constant.int 12
    %l = torch.prim.ListConstruct %m, %n : (!torch.int, !torch.int) -> !torch.list<int>
    %r = torch.aten.view %a, %l : {vt("12,5")}, !torch.list<int> -> {vt("5,12")}""",
    vt("5,12"),
)
FLAT = function(
    f"%a: {vt('12,5')}",
    f"""%n = torch.constant.int 60
    %l = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>
    %r = torch.aten.view %a, %l : {vt("12,5")}, !torch.list<int> -> {vt("60")}""",
    vt("60"),
)
POOL = function(
    f"%a: {vt('1,1,12')}",
    '%r = torch.operator "onnx.MaxPool"(%a) {torch.onnx.kernel_shape = [3 : si64]} : '
    f"({vt('1,1,12')}) -> {vt('1,1,10')}",
    vt("1,1,10"),
    "attributes {torch.onnx_meta.opset_version = 17 : si64}",
)


@pytest.mark.parametrize(
    ("text", "size", "result"),
    [
        (CONCAT, 4, "float32[8,5]"),
        (TOSA, 4, "float32[5,4]"),
        (LINALG, 4, "float32[2]"),
        (VIEW, 4, "float32[5,4]"),
        (POOL, 4, "float32[1,1,2]"),
        (POOL, 2, None),  # the window would not fit
        (FLAT, 4, None),  # torch's verifier would let 20 elements be viewed as 60
    ],
    ids=["stablehlo", "tosa", "linalg", "torch", "onnx", "empty", "contradiction"],
)
def test_a_size_shrinks_with_what_encodes_it_or_not_at_all(text, size, result):
    edited = load(text).apply([edits.Resize(((12, size),))])
    assert (edited and result_type(edited)) == result


def test_a_huge_splat_is_not_expanded_to_infer_a_shape():
    splat, given, result = (vt(f"{1 << 40},{width}") for width in (1, 12, 13))
    body = f"""%c = torch.vtensor.literal(dense<0.5> : tensor<{1 << 40}x1xf32>) : {splat}
    %r = torch.operator "onnx.Concat"(%c, %a) {{torch.onnx.axis = 1 : si64}}
      : ({splat}, {given}) -> {result}"""
    edited = load(function(f"%a: {given}", body, result)).apply([edits.Resize(((12, 2),))])
    assert result_type(edited) == f"float32[{1 << 40},3]"


def test_a_huge_splat_of_indices_is_not_expanded_to_check_its_range():
    table, indices, result = vt("12"), vt(1 << 40, "si64"), vt(1 << 40)
    body = f"""%c = torch.vtensor.literal(dense<1> : tensor<{1 << 40}xsi64>) : {indices}
    %l = torch.prim.ListConstruct %c : ({indices}) -> !torch.list<vtensor>
    %r = torch.aten.index.Tensor %a, %l : {table}, !torch.list<vtensor> -> {result}"""
    edited = load(function(f"%a: {table}", body, result)).apply([edits.Resize(((12, 2),))])
    assert vt("2") in edited.text()


def test_a_module_with_a_small_complex_constant_is_reduced():
    type_ = "tensor<2xcomplex<f32>>"
    body = f"""%c = arith.constant dense<(2.5,5.0)> : {type_}
    %n = stablehlo.negate %a : {type_}
    %r = stablehlo.add %n, %c : {type_}"""
    program = load(function(f"%a: {type_}", body, type_))
    assert program.apply([edits.Splat(program.graph.constants[0].name)]) is None
    result = reducer.reduce("m.mlir", oracle=lambda text: "stablehlo.add" in text and "dense<(" in text)
    assert (result.verified, "negate" in Path(result.bundle, "repro.mlir").read_text()) == (True, False)


def test_a_static_dim_and_a_dtype_reach_the_result():
    tanh = "%r = stablehlo.tanh %a : tensor<?x2xf16>"
    static = load(function("%a: tensor<?x2xf16>", tanh, "tensor<?x2xf16>")).apply(
        [edits.MakeStatic("arg0:0", 3)]
    )
    assert result_type(static) == "float16[3,2]"
    assert result_type(static.apply([edits.Retype("float16", "float32")])) == "float32[3,2]"


@pytest.mark.long
def test_needs_names_the_size_the_dynamic_dim_and_the_dtype():
    type_ = "tensor<?x64x7xf16>"
    load(
        function(f"%a: {type_}", f"%t = stablehlo.abs %a : {type_}\n%r = stablehlo.tanh %t : {type_}", type_)
    )

    def fails(text):
        return "tanh" in text and any(f"<?x{size}x" in text for size in range(9, 65)) and "f16" in text

    result = reducer.reduce("m.mlir", oracle=fails)
    assert "tensor<?x9x1xf16>" in Path(result.bundle, "repro.mlir").read_text()
    assert result.needs == [
        "passes when arg0:0 is static (1)",
        "passes in float32, fails in float16",
        "passes with 8 along axis 1 of arg0, fails with 9",
    ]
    assert result.probes <= 24


CALLS = """
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = math.absf %a : tensor<4xf32>
  %r = call @inner(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
func.func private @inner(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = math.sin %x : tensor<4xf32>
  return %r : tensor<4xf32>
}"""


def test_a_call_is_inlined_or_its_callee_becomes_the_public_entry():
    program = load(CALLS)
    inlined = program.apply(program.simplifications(edits.Hoist))
    assert (kinds(inlined), inlined.text().count("func.func")) == (["math.absf", "math.sin"], 1)
    assert [op.label for op in inlined.graph.top] == ["line 3", "line 8"]
    alone = program.apply(program.simplifications(edits.DropSymbol)[:1])
    assert (alone.entry, kinds(alone), "private" in alone.text()) == ("inner", ["math.sin"], False)


LOOP = """
func.func @main(%a: f32, %b: f32, %n: index) -> (f32, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (f32, f32) {
    %s = math.sin %x : f32
    %e = math.exp %y : f32
    scf.yield %s, %e : f32, f32
  }
  return %r#0, %r#1 : f32, f32
}"""
BLOCKS = """
func.func @main(%a: f32, %c: i1) -> f32 {
  cf.cond_br %c, ^one(%a : f32), ^two
^one(%x: f32):
  %s = math.sin %x : f32
  cf.br ^end(%s : f32)
^two:
  %e = math.exp %a : f32
  cf.br ^end(%e : f32)
^end(%r: f32):
  return %r : f32
}"""


def test_a_carried_value_goes_with_what_computes_it():
    program = load(LOOP)
    edited = program.apply(program.simplifications(edits.DropResult)[1:])
    assert (kinds(edited), len(edited.graph.top[0].outputs)) == (["scf.for", "math.sin"], 1)


@pytest.mark.parametrize("text", [LOOP, BLOCKS], ids=["loop", "blocks"])
def test_control_flow_goes_where_the_bug_does_not_need_it(text):
    program = load(text)
    result = reducer.reduce("m.mlir", oracle=lambda text: "math.sin" in text)
    left = Path(result.bundle, "repro.mlir").read_text()
    assert (program.entry, result.after.nodes, "cf." in left) == ("main", 1, False)
    assert result.probes <= 16


def test_equal_constants_are_merged():
    body = """%c = arith.constant 2.5 : f32
    %d = arith.constant 2.5 : f32
    %m = arith.mulf %a, %c : f32
    %r = arith.addf %m, %d : f32"""
    assert (
        load(function("%a: f32", body, "f32")).apply([edits.Canonicalise("cse")]).text().count("constant")
        == 1
    )


def test_a_scalar_operand_is_not_swapped_for_another():
    body = f"""%zero = torch.constant.int 0
    %one = torch.constant.int 1
    %step = torch.aten.add.int %zero, %one : !torch.int, !torch.int -> !torch.int
    %r = torch.aten.slice.Tensor %a, %zero, %zero, %one, %step
      : {vt(4)}, !torch.int, !torch.int, !torch.int, !torch.int -> {vt(1)}"""
    program = load(function(f"%a: {vt(4)}", body, vt(1)))
    step = program.graph.top[0]
    assert program.apply([edits.Rewire(step.outputs[0], step.inputs[0])]) is None


@pytest.mark.long
def test_a_dispatch_keeps_its_load_and_its_store():
    layout = "#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>"
    buffer, place = (
        "!iree_tensor_ext.dispatch.tensor<readwrite:tensor<8xf32>>",
        "offsets = [0], sizes = [8], strides = [1]",
    )
    load(
        f"""hal.executable @e {{ hal.executable.variant @v target(<"vmvx", "vmvx-bytecode-fb">) {{
        builtin.module {{ func.func @d() {{
          %b = hal.interface.binding.subspan layout({layout}) binding(0) : {buffer}
          %x = iree_tensor_ext.dispatch.tensor.load %b, {place} : {buffer} -> tensor<8xf32>
          %t = math.absf %x : tensor<8xf32>
          %s = math.sin %t : tensor<8xf32>
          iree_tensor_ext.dispatch.tensor.store %s, %b, {place} : tensor<8xf32> -> {buffer}
          return }} }} }} }}"""
    )
    result = reducer.reduce("m.mlir", oracle=lambda text: "math.sin" in text)
    left = Path(result.bundle, "repro.mlir").read_text()
    assert (result.after.nodes, left.count("sizes = [1]"), "absf" in left) == (4, 2, False)


def test_an_input_keeps_its_value_when_those_before_it_go():
    body = "%t = math.absf %a : tensor<2xf32>\n%r = arith.addf %t, %b : tensor<2xf32>"
    program = load(function("%a: tensor<2xf32>, %b: tensor<2xf32>", body, "tensor<2xf32>"))
    case = Case(program, (), {"arg0": np.float32([1, 2]), "arg1": np.float32([3, 4])}, needs_execution=True)
    cut = case.apply([edits.Delete(program.graph.top[0].id, prune=True)])
    assert (cut.inputs["arg1"].tolist(), cut.missing_inputs) == ([3, 4], list(program.graph.top[0].outputs))


def listed(values, kind="int"):
    types = ", ".join(type_ for _, type_ in values)
    return (
        f"torch.prim.ListConstruct {', '.join(name for name, _ in values)} : ({types}) -> !torch.list<{kind}>"
    )


def depthwise(dims):
    return function(
        f"%a: {vt('1,4,16,16')}, %w: {vt('4,1,3,3')}",
        '%r = torch.operator "onnx.Conv"(%a, %w) {torch.onnx.group = 4 : si64} : '
        f"({vt('1,4,16,16')}, {vt('4,1,3,3')}) -> {vt(dims)}",
        vt(dims),
    )


CAT = function(
    f"%a: {vt('12,5')}, %b: {vt('7,5')}",
    f"""%z = torch.constant.int 0
    %l = {listed([("%a", vt("12,5")), ("%b", vt("7,5"))], "vtensor")}
    %r = torch.aten.cat %l, %z : !torch.list<vtensor>, !torch.int -> {vt("19,5")}""",
    vt("19,5"),
)
GROUPED = function(
    f"%a: {vt('1,4,16')}, %w: {vt('4,1,3')}",
    f"""%n = torch.constant.none
    %no = torch.constant.bool false
    %0 = torch.constant.int 0
    %1 = torch.constant.int 1
    %4 = torch.constant.int 4
    %s = {listed([("%1", "!torch.int")])}
    %p = {listed([("%0", "!torch.int")])}
    %r = torch.aten.convolution %a, %w, %n, %s, %p, %s, %no, %p, %4
      : {vt("1,4,16")}, {vt("4,1,3")}, !torch.none,
      {"!torch.list<int>, " * 3} !torch.bool, !torch.list<int>, !torch.int -> {vt("1,4,14")}""",
    vt("1,4,14"),
)
INSERT = function(
    "%a: tensor<12xf32>, %x: f32",
    "%i = arith.constant 3 : index\n%r = tensor.insert %x into %a[%i] : tensor<12xf32>",
    "tensor<12xf32>",
)


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        (CAT, 12, 1, "float32[8,5]"),
        (GROUPED, 4, 1, None),
        (GROUPED, 16, 8, "float32[1,4,6]"),
        (depthwise("1,4,14,14"), 4, 1, "float32[1,1,14,14]"),
        (INSERT, 12, 2, None),
    ],
    ids=["list", "groups", "width", "group attribute", "index"],
)
def test_what_no_verifier_checks_stays_legal(text, old, new, result):
    edited = load(text).apply([edits.Resize(((old, new),))])
    assert (edited and result_type(edited)) == result


def test_a_new_dtype_changes_no_number():
    half = vt("3", "f16")
    power = (
        f"%n = torch.constant.int 5\n%r = torch.aten.pow.Tensor_Scalar %a, %n : {half}, !torch.int -> {half}"
    )
    wider = edits.Retype("float16", "float32")
    assert "int 6" not in load(function(f"%a: {half}", power, half)).apply([wider]).text()
    least = "%c = stablehlo.constant dense<0xFC00> : tensor<f16>\n%r = stablehlo.maximum %a, %c : tensor<f16>"
    assert "0xFF800000" in load(function("%a: tensor<f16>", least, "tensor<f16>")).apply([wider]).text()


@pytest.mark.parametrize("name", ["acme.weight", '"acme_größe"'])
def test_a_global_leaves_no_name_behind(name):
    body = f"%w = util.global.load @{name} : tensor<2xf32>\n%r = arith.addf %a, %w : tensor<2xf32>"
    head = f"util.global private @{name} = dense<[1.0, 2.0]> : tensor<2xf32>\n"
    text = (
        load(head + function("%a: tensor<2xf32>", body, "tensor<2xf32>")).apply([edits.Tidy("names")]).text()
    )
    assert "util.global.load" in text
    assert "acme" not in text


def test_a_loop_keeps_its_counter():
    program = load(
        function(
            "%a: tensor<f32>",
            """%0 = stablehlo.constant dense<0> : tensor<i32>
            %1 = stablehlo.constant dense<1> : tensor<i32>
            %n, %r = stablehlo.while(%i = %0, %x = %a) : tensor<i32>, tensor<f32>
            cond {
              %c = stablehlo.compare LT, %i, %1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
              stablehlo.return %c : tensor<i1>
            } do {
              %j = stablehlo.add %i, %1 : tensor<i32>
              %y = stablehlo.tanh %x : tensor<f32>
              stablehlo.return %j, %y : tensor<i32>, tensor<f32>
            }""",
            "tensor<f32>",
        )
    )
    counter, carried = program.simplifications(edits.DropResult)
    assert program.apply([counter]) is None
    assert "tanh" not in program.apply([carried]).text()
