"""Write .pt2 files of real architectures, with small random weights.

    python benchmarks/make_torch_exports.py FOLDER [NAME...]     # needs torch and transformers

`large` and `large_warped` are over 1 GB, and are written only when they are named.
"""

import sys
from pathlib import Path

import torch
import transformers as hf
from torch import nn
from torch.export import Dim

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
LANGUAGE = SMALL | {"vocab_size": 100, "num_key_value_heads": 2}


def tokens(*shape):
    return torch.randint(3, 100, shape)


def causal_mask(length):
    """The one that transformers makes itself cannot be saved in a .pt2 file."""
    return torch.ones(1, 1, length, length, dtype=torch.bool).tril()


class WithCache(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, keys, values):
        cache = hf.DynamicCache([(keys, values)])
        logits = self.model(ids, past_key_values=cache, use_cache=True).logits
        return logits, cache.layers[0].keys, cache.layers[0].values


class Experts(nn.Module):
    """Each token goes through its two best experts."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(32, 4)
        self.up, self.down = (
            nn.Parameter(torch.randn(4, 32, 64) / 6),
            nn.Parameter(torch.randn(4, 64, 32) / 8),
        )

    def forward(self, x):
        shares, chosen = self.router(x).softmax(-1).topk(2)
        inner = nn.functional.silu(torch.einsum("td,tkdh->tkh", x, self.up[chosen]))
        return x + (torch.einsum("tkh,tkhd->tkd", inner, self.down[chosen]) * shares[..., None]).sum(1)


class RunningBest(nn.Module):
    """Ends a model with an op that IREE 3.14 does not compile."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(ids, mask, use_cache=False).logits.cummax(1).values


class Warped(RunningBest):
    """Ends a model with an op for which IREE 3.14 gives wrong numbers."""

    def forward(self, ids, mask):
        logits = self.model(ids, mask, use_cache=False).logits[:, None]
        grid = 1.1 * logits[..., 8:10].sign()
        return nn.functional.grid_sample(logits[..., :8], grid, padding_mode="border", align_corners=False)


def llama_kv():
    model, past = WithCache(hf.LlamaForCausalLM(hf.LlamaConfig(**LANGUAGE))), {2: Dim.AUTO}
    return (
        model,
        (tokens(1, 3), torch.randn(1, 2, 5, 8), torch.randn(1, 2, 5, 8)),
        ({1: Dim.AUTO}, past, past),
    )


def experts():
    return Experts(), (torch.randn(6, 32),), None


def qwen_bfloat16():
    model = hf.Qwen2Model(hf.Qwen2Config(**LANGUAGE, use_cache=False)).bfloat16()
    return model, (tokens(1, 6), causal_mask(6)), None


def bert_dynamic():
    model = hf.BertModel(hf.BertConfig(**SMALL, vocab_size=100))
    return model, (tokens(2, 7),), ({0: Dim.AUTO, 1: Dim.AUTO},)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    return hf.ResNetForImageClassification(config), (torch.randn(1, 3, 32, 32),), None


def vit():
    return hf.ViTModel(hf.ViTConfig(**SMALL, image_size=16, patch_size=8)), (torch.randn(1, 3, 16, 16),), None


def whisper_encoder():
    sizes = {"d_model": 32, "encoder_ffn_dim": 64, "num_mel_bins": 8, "max_source_positions": 10}
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
    }
    return hf.WhisperModel(hf.WhisperConfig(**sizes, **layers)).encoder, (torch.randn(1, 8, 20),), None


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    return (
        hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SMALL, **convolutions, **positions)),
        (torch.randn(1, 200),),
        None,
    )


def large(ending=RunningBest):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 3,
        "num_attention_heads": 16,
    }
    return ending(hf.LlamaForCausalLM(hf.LlamaConfig(**sizes))), (tokens(1, 8), causal_mask(8)), None


def large_warped():
    return large(Warped)


USUAL = (llama_kv, experts, qwen_bfloat16, bert_dynamic, resnet, vit, whisper_encoder, wav2vec2)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in [one for one in (*USUAL, large, large_warped) if one.__name__ in sys.argv[2:]] or USUAL:
        torch.manual_seed(0)
        model, inputs, dynamic_shapes = make()
        exported = torch.export.export(model.eval(), inputs, dynamic_shapes=dynamic_shapes)
        torch.export.save(exported, folder / f"{make.__name__}.pt2")
