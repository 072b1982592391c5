"""The suites of whole pruned models. They measure speed, and not accuracy."""

import copy
from collections.abc import Iterator

import numpy as np
import torch

import tilewise.torch as twt
from case import OURS, Case
from matrices import Source
from peers import has, runtimes, skip

BERT = "BERT base", "google-bert/bert-base-uncased"
MINILM = "MiniLM-L6", "sentence-transformers/all-MiniLM-L6-v2"
GPT = "DistilGPT2", "distilbert/distilgpt2"
VIT = "ViT base", "google/vit-base-patch16-224"
RESNET = "ResNet-50", "microsoft/resnet-50"
IMAGE = 1, 3, 224, 224
TURN_SECONDS = 0.6  # longer than the idle threads of the runtime before it spin


class HiddenState(torch.nn.Module):
    """A Hugging Face model as a function of one tensor."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        model.config.use_cache = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        text = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **text).last_hidden_state


def prune(model: torch.nn.Module, zeros: float, run: int) -> None:
    """By magnitude in each layer, in runs of neighbouring inputs. The embeddings stay."""
    from transformers.pytorch_utils import Conv1D

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d | Conv1D) and "embed" not in name:
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            runs = weight.unflatten(1, (-1, run)).numpy()
            sizes, rank = np.square(runs).sum(2, keepdims=True), int(zeros * runs.size / run)
            runs *= sizes >= np.partition(sizes, rank, axis=None)[rank]


def forward_pass(
    name: str, location: str, shape: tuple[int, ...], zeros: float, int8: bool
) -> Iterator[Case]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        loaded = transformers.AutoModel.from_pretrained(location, dtype=torch.float32)
    except OSError:
        return skip(f"{location}, as it cannot be loaded")
    model = HiddenState(loaded).eval()
    prune(model, zeros, 4 if int8 else 1)
    torch.manual_seed(0)
    images = loaded.main_input_name == "pixel_values"
    x = torch.randn(IMAGE) if images else torch.randint(loaded.config.vocab_size, shape)

    calls, expected, tolerance = runtimes.inference(model, x, int8), model(x).numpy(), 1e-3
    if not int8:
        dense = copy.deepcopy(model)
        calls["PyTorch"] = torch.inference_mode()(lambda: dense(x))
    if int8:  # we may err half as much again as the peer
        [peer] = calls.values()
        tolerance = 1.5 * np.linalg.norm(peer() - expected) / np.linalg.norm(expected)
    torch.compiler.reset()
    ours = torch.compile(twt.sparsify(model, quantize="int8" if int8 else None), backend="tilewise")
    calls[OURS] = torch.inference_mode()(lambda: ours(x))
    yield Case(name, calls, expected, tolerance=tolerance, turn=TURN_SECONDS)


def forward_passes(source: Source, usual: list[tuple], int8: bool) -> Iterator[Case]:
    chosen = [((location, location), (1, 128), 0.8) for location in source.models] or usual
    for (title, location), shape, zeros in chosen if has("models", "transformers") else ():
        size = "" if shape == IMAGE else f", {shape[0]} x {shape[1]} tokens"
        name = f"{title}{size}, {zeros:.0%} zeros{', int8' * int8}"
        if source.only in name:
            yield from forward_pass(name, location, shape, zeros, int8)


def model(source: Source) -> Iterator[Case]:
    usual = [(BERT, (1, 128), 0.9), (MINILM, (8, 64), 0.8), (GPT, (1, 128), 0.8)]
    return forward_passes(source, [*usual, (VIT, IMAGE, 0.8), (RESNET, IMAGE, 0.9)], int8=False)


def model_int8(source: Source) -> Iterator[Case]:
    usual = [(BERT, (1, 128), 0.8), (MINILM, (8, 64), 0.7), (VIT, IMAGE, 0.8)]
    present = has("ONNX Runtime int8", "onnxruntime", "onnx")
    return forward_passes(source, usual, int8=True) if present else iter(())
