"""Fetch or export the models of zoo.py, and make real inputs for them: python make_zoo.py DIR [NAME...].

A model goes to DIR/NAME/model.onnx, with the files that its exporter puts beside it. Its inputs go to
DIR/inputs/NAME, where `reduce` does not look. Needs torch==2.13.0, 'transformers<5', optimum-onnx, pillow
and npm. The builder of onnxruntime-genai needs transformers 5, so GENAI_PYTHON names a Python with those.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import transformers
from huggingface_hub import hf_hub_download
from make_models import PUBLISHED
from PIL import Image

SMOLLM, T5, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "distilbert/distilgpt2"
TEXTS = ["The ferry leaves at seven, unless the wind turns.", "Which compiler gave these numbers?"]
PHONEMES = ["ðə fˈɛɹi lˈiːvz æt sˈɛvən, ʌnlˈɛs ðə wˈɪnd tˈɜːnz.", "wˌɪtʃ kəmpˈaɪlɚ ɡˈeɪv ðiːz nˈʌmbɚz?"]  # noqa: RUF001
PICTURE = Path(__file__).resolve().parent.parent / "docs" / "report.png"


def fetch(repository, file, folder):
    shutil.copyfile(hf_hub_download(repository, file), folder / "model.onnx")


def from_optimum(repository, task, file, folder):
    with tempfile.TemporaryDirectory() as export:
        optimum = Path(sys.executable).with_name("optimum-cli")
        subprocess.run([optimum, "export", "onnx", "-m", repository, "--task", task, export], check=True)
        shutil.copyfile(Path(export, file), folder / "model.onnx")
        shutil.copy(Path(export, "config.json"), folder)


def from_builder(repository, folder):
    python = os.environ.get("GENAI_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as downloads:
        words = ["-m", repository, "-o", folder, "-p", "int4", "-e", "cpu", "-c", downloads]
        builder = [python, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *words, "--extra_options", "hf_token=false"], check=True)


def run(model, inputs):
    session = onnxruntime.InferenceSession(model)
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, inputs), strict=True))


def piper_inputs(model):
    """The scales ask for no noise, so that two runs can be compared."""
    repository, file = PUBLISHED["piper"]
    table = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())["phoneme_id_map"]
    for sentence in PHONEMES:
        ids = [1, 0, *(number for sign in sentence for number in (*table[sign], 0)), 2]
        yield {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.float32([0, 1, 0]),
        }


def kokoro_inputs(model):
    """The voice is from the npm package of Kokoro's makers. It has a style for each length."""
    tokenizer = hf_hub_download(PUBLISHED["kokoro"][0], "tokenizer.json")
    table = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as package:
            voice = package.extractfile("package/voices/af_heart.bin").read()
    styles = np.frombuffer(voice, np.float32).reshape(-1, 1, 256)
    for sentence in PHONEMES:
        ids = [0, *(table[sign] for sign in sentence if sign in table), 0]
        yield {"input_ids": np.array([ids]), "style": styles[len(ids) - 2], "speed": np.float32([1])}


def text_inputs(repository, model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    for texts in (TEXTS, [" ".join(TEXTS * 4)]):
        yield dict(tokenizer(texts, padding=True, return_tensors="np"))


def image_inputs(repository, model):
    processor, picture = transformers.AutoImageProcessor.from_pretrained(repository), Image.open(PICTURE)
    for pictures in ([picture], [picture.rotate(90), picture.crop((0, 0, 400, 400))]):
        yield dict(processor([one.convert("RGB") for one in pictures], return_tensors="np"))


@cache
def sounds():
    """Return the two sentences as Piper speaks them, at 16 kHz."""
    voice = hf_hub_download(*PUBLISHED["piper"])
    spoken = [run(voice, inputs)["output"].ravel() for inputs in piper_inputs(voice)]
    return [np.interp(np.arange(0, len(one), 22050 / 16000), np.arange(len(one)), one) for one in spoken]


def spectrograms():
    extractor = transformers.WhisperFeatureExtractor()
    return [extractor(one, sampling_rate=16000, return_tensors="np")["input_features"] for one in sounds()]


def sound_inputs(model):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    return (dict(extractor(one, sampling_rate=16000, return_tensors="np")) for one in sounds())


def speech_inputs(model):
    return ({"input_features": features} for features in spectrograms())


def prompt_and_steps(model, inputs, heads, width, steps=2):
    """Yield a prompt with an empty past, and then the steps of greedy decoding."""
    names = [one.name for one in onnxruntime.InferenceSession(model).get_inputs()]
    pasts = [name for name in names if name.startswith("past_key_values")]
    inputs = inputs | dict.fromkeys(pasts, np.zeros((1, heads, 0, width), np.float32))
    for step in range(steps + 1):
        yield inputs
        outputs = run(model, inputs)
        grown = (name for name in pasts if step == 0 or ".encoder." not in name)
        inputs = inputs | {name: outputs[name.replace("past_key_values", "present")] for name in grown}
        inputs["input_ids"] = outputs["logits"][:, -1:].argmax(-1)
        if "attention_mask" in inputs:
            inputs["attention_mask"] = np.ones((1, inputs["attention_mask"].shape[1] + 1), np.int64)
        if "position_ids" in inputs:
            inputs["position_ids"] = inputs["position_ids"][:, -1:] + 1
        if "use_cache_branch" in inputs:
            inputs["use_cache_branch"] = np.array([True])


def merged_decoder_inputs(model, inputs, heads):
    """The encoder's part of the past is declared to be as long as its output, also where it is unused."""
    length = inputs["encoder_hidden_states"].shape[1]
    for one in prompt_and_steps(model, inputs | {"use_cache_branch": np.array([False])}, heads, width=64):
        unused = {name for name, array in one.items() if ".encoder." in name and not array.size}
        yield one | dict.fromkeys(unused, np.zeros((1, heads, length, 64), np.float32))


def whisper_decoder_inputs(model):
    encoder = model.parent.with_name("whisper_encoder") / "model.onnx"
    heard = run(encoder, {"input_features": spectrograms()[0]})["last_hidden_state"]
    start = np.array([[50258, 50259, 50359, 50363]])  # transcribe English, with no timestamps
    return merged_decoder_inputs(model, {"input_ids": start, "encoder_hidden_states": heard}, heads=6)


def t5_decoder_inputs(model):
    tokens = dict(transformers.AutoTokenizer.from_pretrained(T5)(TEXTS[0], return_tensors="np"))
    read = run(model.parent.with_name("t5_encoder") / "model.onnx", tokens)["last_hidden_state"]
    inputs = {"encoder_hidden_states": read, "encoder_attention_mask": tokens["attention_mask"]}
    return merged_decoder_inputs(model, inputs | {"input_ids": np.array([[0]])}, heads=8)


def gpt2_inputs(model):
    tokens = dict(transformers.AutoTokenizer.from_pretrained(GPT2)(TEXTS[1], return_tensors="np"))
    positions = np.arange(tokens["input_ids"].size)[None]
    return prompt_and_steps(model, tokens | {"position_ids": positions}, heads=12, width=64)


def smollm_inputs(model):
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXTS[1], return_tensors="np")
    return prompt_and_steps(model, dict(tokens), heads=3, width=64)


MINILM, SPEECH = PUBLISHED["minilm"][0], "automatic-speech-recognition-with-past"
WHISPER = partial(from_optimum, "openai/whisper-tiny", SPEECH)
ZOO = {
    "piper": (partial(fetch, *PUBLISHED["piper"]), piper_inputs),
    "kokoro": (partial(fetch, *PUBLISHED["kokoro"]), kokoro_inputs),
    "minilm": (partial(fetch, *PUBLISHED["minilm"]), partial(text_inputs, MINILM)),
    "minilm_int8": (partial(fetch, MINILM, "onnx/model_quantized.onnx"), partial(text_inputs, MINILM)),
    "whisper_encoder": (partial(WHISPER, "encoder_model.onnx"), speech_inputs),
    "whisper_decoder": (partial(WHISPER, "decoder_model_merged.onnx"), whisper_decoder_inputs),
    "smollm2_int4": (partial(from_builder, SMOLLM), smollm_inputs),
    "dinov2": (
        partial(from_optimum, "facebook/dinov2-small", "feature-extraction", "model.onnx"),
        partial(image_inputs, "facebook/dinov2-small"),
    ),
    "resnet50": (
        partial(from_optimum, "microsoft/resnet-50", "image-classification", "model.onnx"),
        partial(image_inputs, "microsoft/resnet-50"),
    ),
    "t5_encoder": (
        partial(from_optimum, T5, "text2text-generation", "encoder_model.onnx"),
        partial(text_inputs, T5),
    ),
}
VIT, BERT = "google/vit-base-patch16-224", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
JOHN = "en/en_US/john/medium/en_US-john-medium.onnx"
# These are made only where they are named.
OTHERS = {
    "piper_john": (partial(fetch, PUBLISHED["piper"][0], JOHN), piper_inputs),
    "distilgpt2": (partial(from_optimum, GPT2, "text-generation-with-past", "model.onnx"), gpt2_inputs),
    "t5_decoder": (
        partial(from_optimum, T5, "text2text-generation-with-past", "decoder_model_merged.onnx"),
        t5_decoder_inputs,
    ),
    "distilbert": (
        partial(from_optimum, BERT, "text-classification", "model.onnx"),
        partial(text_inputs, BERT),
    ),
    "vit": (partial(from_optimum, VIT, "image-classification", "model.onnx"), partial(image_inputs, VIT)),
    "wav2vec2": (
        partial(from_optimum, "facebook/wav2vec2-base-960h", "automatic-speech-recognition", "model.onnx"),
        sound_inputs,
    ),
}

if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or ZOO:
        make, real_inputs = (ZOO | OTHERS)[name]
        model, samples = root / name / "model.onnx", root / "inputs" / name
        for folder in (model.parent, samples):
            folder.mkdir(parents=True, exist_ok=True)
        if not model.exists():
            make(model.parent)
        for number, inputs in enumerate(real_inputs(model)):
            np.savez(samples / f"{number}.npz", **inputs)
