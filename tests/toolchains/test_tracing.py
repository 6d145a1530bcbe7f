"""From IREE's IR dumps to a pipeline that iree-opt takes."""

from reducer.toolchains.iree import tracing
from reducer.toolchains.iree.modules import ModuleText

MODULE, FIRST, SECOND = "module {\n}", "util.func public @a() {\n}", "util.func private @b() {\n}"
REGISTERED = {"cse", "fold", "tile", "hal-translate-all", "inline", "check"}


def dumped(title, before, after=None, inner="", failed=""):
    name, _, rest = title.partition(" ") if "(" in title else title.partition(":")
    ended = f"{name}{failed}{title.removeprefix(name)}"
    assert rest
    head = "// -----// IR Dump {} //----- //\n{}\n\n".format
    return head(f"Before {title}", before) + inner + head(f"After {ended}", after or before)


END = dumped("DumpModulePass: iree-util-dump-module{path=x}", MODULE)


def pipeline(log, depth=3):
    return [
        tracing.pipeline_of(tracing.flattened(one, depth, REGISTERED)) for one in tracing.read_phases(log)
    ]


def test_an_adaptor_gives_way_to_its_passes_once_with_what_any_function_changed():
    changed = SECOND.replace("{\n", "{\n  flow.tensor.splat\n")
    inner = dumped("CSE: cse", FIRST) + dumped("Fold: fold{a=1 b= target-registry=unknown c=opaque}", FIRST)
    inner += dumped("CSE: cse", SECOND) + dumped("Fold: fold{a=1}", SECOND, changed)
    log = dumped("mlir::detail::Adaptor: iree-op-pipeline-adaptor", MODULE, inner=inner) + END
    assert pipeline(log, depth=0) == ["builtin.module(util.func(cse),util.func(fold{a=1}))"]
    cse, fold = tracing.flattened(tracing.read_phases(log)[0], 0, REGISTERED)
    assert (cse.changes, fold.changes, fold.added) == (False, True, {"flow.tensor.splat"})


def test_a_pass_that_runs_others_is_opened_down_to_a_depth_but_never_the_inliner():
    tile = dumped("Tile (tile)", "func.func @f() {\n}")
    log = dumped("Translate (hal-translate-all)", "hal.executable private @e {\n}", inner=tile)
    log += dumped("Inliner (inline)", MODULE, inner=dumped("CSE (cse)", FIRST)) + END
    nested = "hal.executable(hal.executable.variant(builtin.module(func.func(tile))))"
    assert pipeline(log) == [f"builtin.module({nested},inline)"]
    assert pipeline(log, depth=0) == ["builtin.module(hal.executable(hal-translate-all),inline)"]


def test_a_phase_that_fails_is_left_out():
    failing = dumped("Check: check", FIRST, '"util.func"() ({\n})', failed=" Failed")
    assert pipeline(dumped("CSE: cse", MODULE) + END + failing) == ["builtin.module(cse)"]


def test_an_old_release_gets_its_options_from_the_printed_pipeline():
    printed = "builtin.module(fold{a=0},iree-util-dump-module{path=x},util.func(fold{a=1},cse,fold{a={2,3}}))"
    [traced] = tracing.read_phases(dumped("Fold (fold)", FIRST) * 2 + dumped("Tile (tile)", FIRST) + END)
    passes = tracing.with_options(traced, tracing.printed_options(printed)[1])
    assert [one.text for one in passes] == [
        "util.func(fold{a=1})",
        "util.func(fold{a={2,3}})",
        "util.func(tile)",
    ]


def test_a_module_is_cut_at_its_ops_and_not_at_their_blocks():
    function = "  func.func @f() {\n    cf.br ^bb1\n  ^bb1:\n    return\n  }\n"
    text = f"#map = 1\nmodule {{\n{function}  hal.executable private @e {{\n  }}\n}}\n{{-# resources #-}}\n"
    module = ModuleText.of(text)
    assert (str(module), module.ops[0], module.executables) == (text, function, [1])
