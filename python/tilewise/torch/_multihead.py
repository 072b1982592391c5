"""nn.MultiheadAttention with a layer for each projection, so that each may be sparse."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import prune

from . import _masks
from ._layer import SparseLayer
from ._masks import State, parameter_of
from ._weight import derived, refuse_write

_INPUTS = "q_proj", "k_proj", "v_proj"
_SETTINGS = "embed_dim", "kdim", "vdim", "num_heads", "head_dim", "dropout", "batch_first"


def _linear_of(**tensors: tuple[Tensor | None, Tensor | None]) -> nn.Linear:
    """On the memory of a weight and a bias, each with its pruning mask."""
    weight: Tensor = tensors["weight"][0]
    layer = nn.Linear(*weight.shape[::-1], bias=False, device="meta")
    for name, (tensor, mask) in tensors.items():
        if tensor is not None:
            whole = isinstance(tensor, nn.Parameter)
            setattr(layer, name, tensor if whole else nn.Parameter(tensor, tensor.requires_grad))
        if mask is not None:
            prune.custom_from_mask(layer, name, mask)
    return layer


def _thirds(layer: nn.Module, name: str) -> list[tuple[Tensor | None, Tensor | None]]:
    parts = [[None] * 3 if x is None else x.chunk(3) for x in parameter_of(layer, name)]
    return list(zip(*parts, strict=True))


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.is_floating_point():
        return mask
    if mask.dtype != torch.bool:
        raise TypeError(f"a mask must hold bools or floats, not {mask.dtype}")
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill_(mask, -math.inf)


class SparseMultiheadAttention(nn.Module):
    """What `sparsify` makes of an nn.MultiheadAttention. It is called, saved and loaded as that is.
    Its layers are `q_proj`, `k_proj`, `v_proj` and `out_proj`."""

    __module__ = "tilewise.torch"
    _qkv_same_embed_dim = False  # which keeps nn.TransformerEncoderLayer off its dense, fused path
    bias_k = bias_v = None
    add_zero_attn = False

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        if attention.bias_k is not None or attention.add_zero_attn:
            raise ValueError("it has add_bias_kv or add_zero_attn")
        for name in _SETTINGS:
            setattr(self, name, getattr(attention, name))
        self._stacked = attention._qkv_same_embed_dim
        if self._stacked:
            weights = _thirds(attention, "in_proj_weight")
        else:
            weights = [parameter_of(attention, name + "_weight") for name in _INPUTS]
        biases = _thirds(attention, "in_proj_bias")
        for name, weight, bias in zip(_INPUTS, weights, biases, strict=True):
            setattr(self, name, _linear_of(weight=weight, bias=bias))
        out = attention.out_proj
        self.out_proj = _linear_of(
            weight=parameter_of(out, "weight"), bias=parameter_of(out, "bias")
        )
        self.train(attention.training)

    def _inputs(self) -> list[nn.Module]:
        return [self._modules[name] for name in _INPUTS]

    def _stack(self, name: str) -> Tensor | None:
        """Read-only, and made when it is read unless it is to pass gradients on."""
        parts = [getattr(layer, name) for layer in self._inputs()]
        if parts[0] is None or (name == "weight" and not self._stacked):
            return None
        if torch.compiler.is_compiling() or any(x.requires_grad or not x.is_cpu for x in parts):
            return torch.cat(parts)
        shape = 3 * self.embed_dim, *parts[0].shape[1:]
        return derived(lambda: torch.cat(parts), shape, parts[0].dtype)

    in_proj_weight = property(lambda self: self._stack("weight"), refuse_write)
    in_proj_bias = property(lambda self: self._stack("bias"), refuse_write)

    @torch.inference_mode(False)
    def plain(self) -> nn.MultiheadAttention:
        """Once its layers are dense."""
        settings = {name: getattr(self, name) for name in _SETTINGS if name != "head_dim"}
        plain = nn.MultiheadAttention(**settings, bias=False, device="meta")
        plain.out_proj = self.out_proj
        for key, layers, name in self._dense_keys():
            if (first := parameter_of(layers[0], name)[0]) is not None:
                whole = torch.cat([_masks.present(layer, name).detach() for layer in layers])
                setattr(plain, key, nn.Parameter(whole, first.requires_grad))
        return plain.train(self.training)

    def _dense_keys(self) -> list[tuple[str, list[nn.Module], str]]:
        """Each of nn.MultiheadAttention's keys, with the layers and the tensor that it stacks."""
        keys = [("in_proj_weight", self._inputs(), "weight")]
        if not self._stacked:
            keys = [(name + "_weight", [self._modules[name]], "weight") for name in _INPUTS]
        return [*keys, ("in_proj_bias", self._inputs(), "bias")]

    def _own_keys(self, prefix: str, layers: list[nn.Module], name: str) -> list[str]:
        return [f"{prefix}{own}.{name}" for own in _INPUTS if self._modules[own] in layers]

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> State:
        state: State = super().state_dict(*args, prefix=prefix, **options)
        for key, layers, name in [] if options.get("keep_vars") else self._dense_keys():
            if (keys := self._own_keys(prefix, layers, name))[0] not in state:
                continue
            with torch.inference_mode(False):
                whole = torch.cat([state.pop(own) for own in keys])
                sparse = [layer for layer in self.children() if isinstance(layer, SparseLayer)]
                watches = sparse and whole.is_cpu
                state[prefix + key] = sparse[0]._weight.watched(whole) if watches else whole
        return state

    def _load_from_state_dict(self, state: State, prefix: str, *rest: Any) -> None:
        for key, layers, name in self._dense_keys():
            for end in "", "_orig", "_mask":
                if prefix + key + end in state:
                    parts = state.pop(prefix + key + end).tensor_split(len(layers))
                    state.update(
                        zip(self._own_keys(prefix, layers, name + end), parts, strict=True)
                    )
        for own, layer in self.named_children():
            for name in {"weight", "bias"} - set(_masks.pruned_names(layer)):
                if not isinstance(layer, SparseLayer):
                    _masks.fold(state, f"{prefix}{own}.{name}")
        super()._load_from_state_dict(state, prefix, *rest)

    def _mask(self, padding: Tensor | None, mask: Tensor | None, q: Tensor) -> Tensor | None:
        """To add to the scores of [batch, heads, queries, keys]."""
        if mask is not None:
            mask = _additive(mask, q)
            mask = mask.unflatten(0, q.shape[:2]) if mask.ndim == 3 else mask
        if padding is None:
            return mask
        padding = _additive(padding, q).reshape(len(q), 1, 1, padding.shape[-1])
        return padding if mask is None else mask + padding

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint that attn_mask is causal, so give that too")
        if query.is_nested:
            if need_weights or key_padding_mask is not None or attn_mask is not None:
                raise ValueError("nested tensors take no masks, and need need_weights=False")
            items = zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
            outputs = [self.forward(*item, need_weights=False)[0] for item in items]
            return torch.nested.as_nested_tensor(outputs, layout=query.layout), None
        alone, batch_axis = query.ndim == 2, 0 if self.batch_first else 1
        order = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)

        def heads(x: Tensor) -> Tensor:
            x = x.unsqueeze(batch_axis) if alone else x
            return x.unflatten(-1, (self.num_heads, self.head_dim)).permute(order)

        q, k, v = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        q, k, v = heads(q), heads(k), heads(v)
        dropout, weights = self.dropout if self.training else 0.0, None
        causal = is_causal and key_padding_mask is None and not need_weights
        mask = None if causal else self._mask(key_padding_mask, attn_mask, q)
        if need_weights:
            scores = q @ k.mT / math.sqrt(self.head_dim)
            weights = (scores if mask is None else scores + mask).softmax(-1)
            weights = functional.dropout(weights, dropout)
            y = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights[0] if alone else weights
        else:
            y = functional.scaled_dot_product_attention(q, k, v, mask, dropout, causal)
        y = y.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)).flatten(2)
        return self.out_proj(y.squeeze(batch_axis) if alone else y), weights
