"""Inputs for language models that the user has given none for."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import CASES, model

import reducer
from reducer.inputs.decoders import samples_to_run
from reducer.job import prepare
from reducer.options import Options
from reducer.system.process import Cancel

# Only the numbers in `split` tell its heads, so the sizes of the cache cannot be read from the graph.
DECODER = """g (int64[b,new] input_ids, int64[b,total] attention_mask, int64[b,new] position_ids,
        float[b,heads,past,size] past_key_values, bool[1] use_cache_branch)
        => (float[b,heads,total,size] present)
        <int64[4] split = {0, 0, 3, 5}, int64[3] wide = {1, 1, 15},
         int64[1] last = {2}, int64[2] axes = {1, 3}> {
    both = Add (input_ids, position_ids)  f = Cast <to = 1> (both)  column = Unsqueeze (f, last)
    hidden = Expand (column, wide)  same = Abs (split)  r = Reshape (hidden, same)
    keys = Transpose <perm = [0, 2, 1, 3]> (r)  all = Concat <axis = 2> (past_key_values, keys)
    m = Cast <to = 1> (attention_mask)  mask = Unsqueeze (m, axes)  present = Mul (all, mask) }"""
CONFIGURATIONS = {
    "config.json": {"hidden_size": 30, "num_attention_heads": 6, "num_key_value_heads": 3, "limit": np.inf},
    "../config.json": {"hidden_size": 8, "n_head": 1, "text_config": {"d_kv": 5, "num_attention_heads": 3}},
    "genai_config.json": {
        "model": {"decoder": {"head_size": 5, "num_attention_heads": 9, "num_key_value_heads": 3}}
    },
}


def samples(path, **options):
    job = prepare(Path(path), Options(oracle="true").but(**options))
    return samples_to_run(job, Cancel()), job.reporter.notes


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_prompt_and_its_next_steps_fit_together(name):
    path = model(DECODER, "a/onnx/model.onnx")
    (path.parent / name).write_text(json.dumps(CONFIGURATIONS[name]), "utf-8-sig")
    (prompt, step, batch), _ = samples(path)
    shapes = [one.inputs["past_key_values"].shape for one in (prompt, step, batch)]
    assert shapes == [(1, 3, 0, 5), (1, 3, 12, 5), (2, 3, 37, 5)]
    assert [one.inputs["attention_mask"].sum() for one in (prompt, step, batch)] == [12, 13, 2 * 38]
    assert (prompt.inputs["position_ids"].tolist(), step.inputs["position_ids"].tolist()) == (
        [[*range(12)]],
        [[12]],
    )
    assert [bool(one.inputs["use_cache_branch"][0]) for one in (prompt, step)] == [False, True]
    [present] = onnxruntime.InferenceSession(str(path)).run(None, dict(prompt.inputs))
    np.testing.assert_array_equal(step.inputs["past_key_values"], present)
    assert not any(one.given for one in (prompt, step, batch))


def test_a_damaged_configuration_gets_a_note_and_the_usual_guesses():
    path = model(DECODER)
    Path("config.json").write_text("{")
    [sample], notes = samples(path)
    assert not sample.inputs and any(
        note.startswith("config.json beside the model is not used") for note in notes
    )


def test_the_users_own_lengths_are_kept():
    Path("config.json").write_text(json.dumps(CONFIGURATIONS["config.json"]))
    [sample], _ = samples(model(DECODER), dims={"past": 3})
    assert not sample.inputs


@pytest.mark.parametrize("case", ["llama_int4", "llama_opset23"])
def test_an_export_is_checked_on_a_prompt_and_a_step_with_sizes_from_its_graph(case):
    result = reducer.check(CASES / f"{case}.onnx", tool="onnxruntime")
    assert result.status == "passes"
    assert [one["sample"] for one in result.compared][:2] == ["a prompt", "a decoding step"]
