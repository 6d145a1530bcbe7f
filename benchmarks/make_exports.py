"""Export small models of ten families, with random weights: python make_exports.py DIR.

Needs torch==2.13.0, 'transformers<5', onnx, onnxscript and onnxruntime.
"""

import sys
from pathlib import Path

import torch
import transformers as t
from onnxruntime.quantization import quantize_dynamic

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
IDS, MASK = torch.randint(0, 50, (2, 7)), torch.ones(2, 7, dtype=torch.int64)
TEXT = {"input_ids": (IDS, {0: "batch", 1: "seq"}), "attention_mask": (MASK, {0: "batch", 1: "seq"})}
IMAGE = {"pixels": (torch.rand(2, 3, 64, 64), {0: "batch", 2: "height", 3: "width"})}


class Wrapper(torch.nn.Module):
    def __init__(self, model, forward):
        super().__init__()
        self.model, self.call = model, forward

    def forward(self, *arguments):
        return self.call(self.model, *arguments)


def first(model, *arguments):
    return model(*arguments)[0]


def with_cache(model, ids, mask, key, value):
    cache = t.DynamicCache()
    cache.update(key, value, 0)
    bias = (1.0 - mask[:, None, None, :].float()) * -1e4  # the library's own mask cannot be traced
    result = model(ids, attention_mask=bias, past_key_values=cache, use_cache=True)
    return result[0], *result.past_key_values[0]


def families():
    """Yield each name, model, call, inputs with their dynamic axes, and whether the new exporter is used."""
    past = torch.rand(2, 2, 3, 16), {0: "batch", 2: "past"}
    cached = TEXT | {
        "attention_mask": (torch.ones(2, 10).long(), {0: "batch", 1: "total"}),
        "k": past,
        "v": past,
    }
    sound = {"audio": (torch.rand(2, 4000), {0: "batch", 1: "samples"})}
    patches = {"pixels": (torch.rand(2, 3, 64, 64), {0: "batch"})}
    steps = {"steps": (torch.rand(2, 5, 8), {0: "batch", 1: "time"})}
    yield "bert", t.BertModel(t.BertConfig(vocab_size=50, **SMALL)), first, TEXT, True
    qwen = t.Qwen2Config(vocab_size=50, num_key_value_heads=2, attn_implementation="eager", **SMALL)
    yield "qwen2_kv", t.Qwen2Model(qwen), with_cache, cached, False
    wav = t.Wav2Vec2Config(
        conv_dim=(8,) * 7, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2, **SMALL
    )
    yield "wav2vec2", t.Wav2Vec2Model(wav), first, sound, False
    yield "vit", t.ViTModel(t.ViTConfig(image_size=64, **SMALL)), first, patches, True
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    yield "resnet", t.ResNetModel(resnet), first, IMAGE, True
    convnext = t.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    yield "convnext", t.ConvNextModel(convnext), first, IMAGE, False
    t5 = t.T5Config(vocab_size=50, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    yield "t5", t.T5EncoderModel(t5), first, TEXT, False
    yield "lstm", torch.nn.LSTM(8, 8, batch_first=True), first, steps, False
    yield "mobilenet", t.MobileNetV1Model(t.MobileNetV1Config(depth_multiplier=0.25)), first, patches, True
    distil = t.DistilBertConfig(vocab_size=50, dim=32, n_layers=1, n_heads=2, hidden_dim=64)
    yield "distilbert_int8", t.DistilBertModel(distil), first, TEXT, False


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, model, forward, inputs, is_new in families():
        path, axes = folder / f"{name}.onnx", {key: dims for key, (_, dims) in inputs.items()}
        dynamic = (
            {"dynamic_shapes": (tuple(axes.values()),)}
            if is_new
            else {"dynamic_axes": axes, "opset_version": 17}
        )
        arguments = tuple(example for example, _ in inputs.values())
        torch.onnx.export(
            Wrapper(model, forward).eval(),
            arguments,
            path,
            input_names=list(inputs),
            dynamo=is_new,
            **dynamic,
        )
        if name.endswith("int8"):
            quantize_dynamic(path, path)


if __name__ == "__main__":
    main()
