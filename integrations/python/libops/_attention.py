"""Attention."""

import math
from collections.abc import Sequence
from typing import Any

from ._arrays import A, Array, empty, empty_like, empty_statistics, expand, require
from ._call import Call
from ._errors import InvalidArgumentError, UnsupportedError
from ._operator import Forward, Gradients, Operator
from ._product import broadcast

_NAME = "scaled_dot_product_attention"


class Attention(Operator):
    autocasts = True

    def __init__(self, is_causal: bool, scale: float | None) -> None:
        self.settings = {
            "causal": "top_left" if is_causal else "none",
            "scale": math.nan if scale is None else scale,
        }

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        q, k, v, mask = inputs
        y = empty_like(q) if v.shape[3] == q.shape[3] else empty(q, (*q.shape[:3], v.shape[3]))
        lse = empty_statistics(q, q.shape[:3]) if saving else None
        Call("attention", q=q, k=k, v=v, mask=mask, y=y, lse=lse, **self.settings).run()
        return y, (*inputs, y, lse)

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        q, k, v, mask, y, lse = saved
        dq, dk, dv, dmask = self.room_for(saved[:4], wanted)
        if dy.stride(-1) != 1:  # as after sum(); the fast solvers read whole rows
            dy = dy.contiguous()
        call = Call("attention_backward", q=q, k=k, v=v, mask=mask, y=y, lse=lse, **self.settings)
        call.set(dy=dy, dq=dq, dk=dk, dv=dv, dmask=dmask).run()
        return dq, dk, dv, dmask


def _four_axes(name: str, array: Array, batch: Sequence[int], heads: int | None = None) -> Any:
    """As (n, heads, rows, columns), where n stands for all of `batch`."""
    shape = (1,) * (len(batch) + 3 - array.ndim) + tuple(array.shape)
    full = (*batch, shape[-3] if heads is None else heads, *shape[-2:])
    if len(shape) != len(full) or broadcast(shape, full) != full:
        raise InvalidArgumentError(
            f"{_NAME}: {name} has shape {tuple(array.shape)}; it must broadcast to {full}"
        )
    array = expand(array, full)
    return array if len(batch) == 1 else array.reshape((math.prod(batch), *full[-3:]))


def scaled_dot_product_attention(
    query: A,
    key: A,
    value: A,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> A:
    """softmax(scale * query @ key.T + mask) @ value, on (..., heads, length, width).

    The memory is linear in the lengths. A query that sees no key gives zeros. There is no dropout.
    """
    factors = {"query": query, "key": key, "value": value}
    require(_NAME, **factors)
    if dropout_p != 0:
        raise UnsupportedError(f"{_NAME}: dropout_p is {dropout_p}; only 0 is supported")
    for name, factor in factors.items():
        if factor.ndim < 2:
            raise InvalidArgumentError(
                f"{_NAME}: {name} has shape {tuple(factor.shape)}; it needs at least 2 axes"
            )
    batch = broadcast(*(factor.shape[:-3] for factor in factors.values()))
    (kv_heads,) = broadcast(key.shape[-3:-2], value.shape[-3:-2], (1,))
    (heads,) = broadcast(query.shape[-3:-2], (kv_heads,))
    if kv_heads not in (1, heads) and not enable_gqa:
        raise InvalidArgumentError(
            f"{_NAME}: query has {heads} heads and key {kv_heads}; that needs enable_gqa=True"
        )
    if attn_mask is not None:
        require(_NAME, attn_mask=attn_mask)
        if len(batch) > 1:
            attn_mask = _four_axes("attn_mask", attn_mask, batch)
    y: A = Attention(is_causal, scale)(
        _four_axes("query", query, batch, heads),
        _four_axes("key", key, batch, kv_heads),
        _four_axes("value", value, batch, kv_heads),
        attn_mask,
    )
    rank = max(factor.ndim for factor in factors.values())
    return y if rank == 4 else y.reshape((*batch, *y.shape[1:])[-rank:])
