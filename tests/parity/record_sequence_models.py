"""Records PyTorch's attention, and the modes of its EmbeddingBag."""

import torch
from recording import case, floats, put
from torch.nn import functional

HEADS = 2


def by_head(rows):
    return rows.unflatten(1, (HEADS, -1)).transpose(0, 1)


def attend(q, k, v, silu, causal):
    """One bag. The queries are aligned with the last keys."""
    seen = torch.ones(len(q), len(k), dtype=torch.bool)
    if causal:
        seen = seen.tril(len(k) - len(q))
    q, k, v = by_head(q), by_head(k), by_head(v)
    if silu:
        out = (functional.silu(q @ k.mT * q.shape[-1] ** -0.5) / 8 * seen) @ v
    else:
        out = functional.scaled_dot_product_attention(q, k, v, seen)
    return out.transpose(0, 1).flatten(1)


def record_attention():
    queries, keys = [3, 0, 1, 2], [3, 2, 4, 5]
    for silu in (False, True):
        for causal in (False, True):
            case("attention")
            q, k, v = floats(sum(queries), 8), floats(sum(keys), 8), floats(sum(keys), 6)
            bags = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
            out = torch.cat([attend(*bag, silu, causal) for bag in bags])
            grad = floats(*out.shape)
            out.backward(grad)
            put(silu=silu, causal=causal, queries=queries, keys=keys, q=q, k=k, v=v)
            put(out=out, grad=grad, grad_q=q.grad, grad_k=k.grad, grad_v=v.grad)


def record_embedding_bag_modes():
    ids = torch.tensor([2, 1, 3, 2, 2, 0, 4, 4, 5, 2, 1, 0, 3])
    lengths = torch.tensor([3, 0, 2, 1, 4, 3])
    for number, mode in [(0, "sum"), (1, "mean"), (3, "max")]:
        for padding in (None, 2):
            case("embedding_bag")
            table = torch.randint(-2, 3, (6, 5)).float().requires_grad_()  # with ties
            offsets = lengths.cumsum(0) - lengths
            out = functional.embedding_bag(ids, table, offsets, mode=mode, padding_idx=padding)
            grad = floats(*out.shape)
            out.backward(grad)
            put(pooling=number, padding=[] if padding is None else [padding], ids=ids)
            put(lengths=lengths, table=table, out=out, grad=grad, stepped=table - table.grad)
