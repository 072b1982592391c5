"""Small, pruned configurations of real architectures, with inputs of any batch and length."""

import torch
import transformers as hf
from torch import nn

_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"intermediate_size": 48}
_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
_RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
BUILDERS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(vocab_size=50, **_SIZES)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_positions=64, **_GPT2)),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(vocab_size=50, num_key_value_heads=2, **_SIZES)
    ),
    "vit": lambda: hf.ViTModel(hf.ViTConfig(image_size=16, patch_size=4, **_SIZES)),
    "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(**_RESNET)),
}


def prune(model, sparsity=0.7):
    """Biases and norms become random too, so that leaving one out would show."""
    torch.manual_seed(1)
    with torch.no_grad():
        for name, x in model.state_dict().items():
            if x.ndim > 1 and x.is_floating_point():
                x.normal_(0, 0.3).mul_(torch.rand(x.shape) > sparsity)
            elif x.is_floating_point():
                x.uniform_(0.5, 1.5).sub_(name.endswith(("bias", "mean")) * 1.0)
    return model.eval().requires_grad_(False)


def build(name):
    return prune(BUILDERS[name]())


def inputs(name, batch=2, length=19):
    if name in ("vit", "resnet"):
        return {"pixel_values": torch.randn(batch, 3, *[16 if name == "vit" else 45] * 2)}
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1::2, -3:] = 0
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask}


def assert_close(result, expected):
    assert result.stride() == expected.stride() or not expected.is_contiguous()
    scale = float(expected.detach().abs().max())
    torch.testing.assert_close(result, expected, rtol=0, atol=3e-5 * scale)


def dense_layers(model):
    kinds = nn.Linear, nn.Conv2d, nn.MultiheadAttention, hf.Conv1D
    return [name for name, layer in model.named_modules() if isinstance(layer, kinds)]
