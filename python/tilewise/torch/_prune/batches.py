"""What a model is called with, and which of its tokens are padding."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

_KEEPING = "attention_mask", "decoder_attention_mask"
_HIDING = "key_padding_mask", "src_key_padding_mask", "tgt_key_padding_mask"


def tensors_in(x: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each with the innermost key that leads to it."""
    if isinstance(x, Tensor):
        yield name, x
    elif isinstance(x, Mapping):
        for key, item in x.items():
            yield from tensors_in(item, key)
    elif isinstance(x, list | tuple):
        for item in x:
            yield from tensors_in(item, name)
    elif dataclasses.is_dataclass(x):
        yield from tensors_in({f.name: getattr(x, f.name, None) for f in dataclasses.fields(x)})
    elif isinstance(x, torch.distributions.Distribution):
        yield from tensors_in(vars(x))


def widened(x: Tensor) -> Tensor:
    """16-bit floats are too coarse for second moments and for small steps."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _copy(x: Any) -> Any:
    """A model may write to its inputs, and to the dictionaries that hold them."""
    if isinstance(x, Tensor):
        return widened(x.detach()).clone()
    if isinstance(x, Mapping):
        return {key: _copy(item) for key, item in x.items()}
    return type(x)(map(_copy, x)) if type(x) in (list, tuple) else x


class Batch:
    def __init__(self, given: Any, model: nn.Module, sequence_first: bool) -> None:
        self.kwargs = dict(given) if isinstance(given, Mapping) else {}
        positional = given if isinstance(given, list | tuple) else [given]
        self.args = () if isinstance(given, Mapping) else tuple(positional)
        try:
            named = inspect.signature(model.forward).bind(*self.args, **self.kwargs).arguments
        except TypeError as error:
            raise TypeError(
                f"a batch must hold what the model is called with, and no labels: {error}"
            ) from None
        masks = [
            (x != 0) == (name in _KEEPING)
            for name, x in tensors_in(named)
            if name in _KEEPING + _HIDING and x.ndim == 2
        ]
        self._real = [mask.T if sequence_first else mask for mask in masks]

    def run(self, model: nn.Module) -> list[Tensor]:
        """The model's outputs, as rows."""
        result = model(*_copy(self.args), **_copy(self.kwargs))
        floats = (x for name, x in tensors_in(result) if x.is_floating_point() and name != "loss")
        return [self.rows(x) for x in floats if x.numel()]

    def rows(self, x: Tensor) -> Tensor:
        """[..., features] as a matrix, without the rows of padding tokens."""
        rows = x.reshape(-1, x.shape[-1]) if x.ndim else x.view(1, 1)
        fitting = [m.flatten() for m in self._real if x.shape[:-1] in (m.shape, (m.numel(),))]
        if not fitting:
            return rows
        return rows.index_select(0, torch.stack(fitting).any(0).nonzero()[:, 0])


def read(batches: Iterable[Any], model: nn.Module) -> list[Batch]:
    if isinstance(batches, Tensor | Mapping | str) or not isinstance(batches, Iterable):
        raise TypeError(
            f"batches must be a list or other iterable of batches, not a {type(batches).__name__}"
        )
    attention = (part for part in model.modules() if isinstance(part, nn.MultiheadAttention))
    sequence_first = any(not part.batch_first for part in attention)
    if not (found := [Batch(given, model, sequence_first) for given in batches]):
        raise ValueError("batches is empty")
    return found
