"""Write the models of detection.py: python make_detection_models.py DIR [NAME...].

Transformers have their published weights, and are cut to two layers so that they compile in seconds.
Needs torch==2.13.0, 'transformers<5', huggingface_hub, onnx, onnxscript and onnxruntime.
"""

import sys
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch
import transformers as t
from huggingface_hub import hf_hub_download
from make_exports import Wrapper, first
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

EAGER = {"attn_implementation": "eager"}
SEQUENCE = {0: "batch", 1: "seq"}
IDS = {"input_ids": (torch.randint(1, 1000, (2, 7)), SEQUENCE)}
TEXT = IDS | {"attention_mask": (torch.ones(2, 7, dtype=torch.int64), SEQUENCE)}


def image(size, dtype=torch.float32):
    return {"pixels": (torch.randn(1, 3, size, size).to(dtype), {})}


def export(path, model, inputs, forward=first, opset=17):
    torch.onnx.export(
        Wrapper(model, forward).eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["out"],
        dynamic_axes={name: axes for name, (_, axes) in inputs.items() if axes},
        opset_version=opset,
        dynamo=False,
    )


def causal(model, ids):
    """The library's own mask cannot be traced."""
    mask = torch.full((ids.shape[1], ids.shape[1]), -1e4).triu(1)[None, None]
    return model(input_ids=ids, attention_mask=mask.to(model.dtype), use_cache=False)[0]


def with_statistics(model, size):
    """With random weights and untrained batch norms, a deep net's activations would vanish."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(8, 3, size, size))
    return model


def quantize_statically(path, size):
    class Images(quantization.CalibrationDataReader):
        def __init__(self):
            self.rest = iter([{"pixels": torch.randn(1, 3, size, size).numpy()} for _ in range(8)])

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(path, path, Images(), quantization.QuantFormat.QDQ)


def published(file):
    def write(path):
        model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
        onnx.save(onnx.version_converter.convert_version(model, 17), path)

    return write


def distilbert(path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    export(path, t.AutoModelForSequenceClassification.from_pretrained(name, n_layers=2, **EAGER), TEXT)


def t5_int8(path):
    export(path, t.T5EncoderModel.from_pretrained("google-t5/t5-small", num_layers=2), TEXT)
    quantization.quantize_dynamic(path, path)


def gpt2_f16(path):
    model = t.AutoModel.from_pretrained("distilbert/distilgpt2", n_layer=2, **EAGER).half()
    export(path, model, {"input_ids": (torch.randint(1, 1000, (1, 16)), {})}, causal)


def smollm2_int4(path):
    model = t.AutoModel.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", num_hidden_layers=2, **EAGER)
    export(path, model.float(), {"input_ids": (torch.randint(1, 1000, (1, 16)), {})}, causal)
    # IREE needs the shapes around MatMulNBits.
    typed = SymbolicShapeInference.infer_shapes(onnxscript.optimizer.optimize(onnx.load(path)))
    angles = [node.name for node in typed.graph.node if "rotary" in node.name]
    quantizer = MatMulNBitsQuantizer(typed, block_size=32, is_symmetric=True, nodes_to_exclude=angles)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def vit_f16(path):
    name = "google/vit-base-patch16-224"
    model = t.AutoModelForImageClassification.from_pretrained(name, num_hidden_layers=2, **EAGER)
    export(path, model.half(), image(224, torch.float16))


def dinov2(path):
    model = t.AutoModel.from_pretrained("facebook/dinov2-small", num_hidden_layers=2, **EAGER)
    model.embeddings.interpolate_pos_encoding = lambda *_: model.embeddings.position_embeddings[:, :65]
    export(path, model, image(112))


def whisper(path):
    model = t.WhisperModel.from_pretrained("openai/whisper-tiny", encoder_layers=1, **EAGER).encoder
    export(path, model, {"mel": (torch.randn(1, 80, 3000), {})})


def resnet50_int8(path):
    export(path, t.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), image(96))
    quantize_statically(path, 96)


def mobilenet_v2(path):
    model = t.MobileNetV2ForImageClassification(t.MobileNetV2Config(num_labels=1000, tf_padding=False))
    export(path, with_statistics(model, 96), image(96), lambda *call: first(*call).softmax(-1))


def convnext(path):
    config = t.ConvNextConfig(num_stages=2, hidden_sizes=[48, 96], depths=[2, 2], layer_scale_init_value=0.5)
    export(path, t.ConvNextForImageClassification(config), image(64))


def regnet_int8(path):
    config = t.RegNetConfig(hidden_sizes=[32, 64], depths=[2, 2], groups_width=16, num_labels=100)
    export(path, with_statistics(t.RegNetForImageClassification(config), 64), image(64))
    quantize_statically(path, 64)


def lstm(path):
    export(path, torch.nn.LSTM(32, 64, 2, batch_first=True), {"steps": (torch.randn(2, 6, 32), {})})


OWN = "distilbert t5_int8 gpt2_f16 smollm2_int4 vit_f16 dinov2 whisper resnet50_int8 mobilenet_v2 convnext"
MODELS = {
    "minilm": published("onnx/model.onnx"),
    "minilm_int8": published("onnx/model_quantized.onnx"),
    **{name: globals()[name] for name in [*OWN.split(), "regnet_int8", "lstm"]},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        torch.manual_seed(0)
        MODELS[name](folder / f"{name}.onnx")
