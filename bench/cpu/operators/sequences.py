"""The seq/ cases: attention, search, joins and cuts, and the special modes of pooling."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from cpu.inputs.workloads import prefix_sums
from cpu.operators.ops import contest as copy_contest
from harness import native
from harness.contest import Case, Contest
from harness.turns import Call

BAGS, HEADS, DIM, LONGEST = 64, 4, 64, 1024
SEARCHED_ROWS = 1_000_000
JOINS = ["concat", "interleave", "split", "last", "repeat"]


def timed(peers: dict[str, Callable[[], Any]]) -> dict[str, Call]:
    return {name: partial(lambda call, _: call(), call) for name, call in peers.items()}


def skewed_lengths(bags: int) -> torch.Tensor:
    """Log-normal with a median of 100, by its quantiles, and spread so that the last is LONGEST."""
    normal = torch.distributions.Normal(0, 1).icdf((torch.arange(bags) + 0.5) / bags)
    return (100 * (LONGEST / 100) ** (normal / normal[-1])).round().long()[torch.randperm(bags)]


def attention(skewed: bool, causal: bool, backward: bool) -> Contest:
    """PyTorch gets its own layout, with the heads apart. Only the pass itself is timed."""
    lengths = skewed_lengths(BAGS) if skewed else torch.full((BAGS,), 256)
    arrays = [torch.randn(int(lengths.sum()), HEADS * DIM) for _ in range(7)]
    bags = [array.unflatten(1, (HEADS, DIM)).split(lengths.tolist()) for array in arrays[:4]]
    sizes = (BAGS, HEADS, DIM, causal, backward)
    ours = native.Job("attention", native.addresses(arrays), prefix_sums(lengths), *sizes)

    def prepare(group: slice) -> Callable[[], Any]:
        *inputs, grad = (pad_sequence(p[group], True).transpose(1, 2).contiguous() for p in bags)
        seen = torch.arange(grad.shape[2]) < lengths[group].view(-1, 1, 1, 1)
        mask = None if causal or seen.all() else seen
        forward = partial(scaled_dot_product_attention, *inputs, mask, is_causal=causal)
        if not backward:
            return lambda: [forward()]
        for tensor in inputs:
            tensor.requires_grad_()
        out = torch.enable_grad()(forward)()
        return partial(torch.autograd.grad, out, inputs, grad, retain_graph=True)

    padded = prepare(slice(None))
    each = [prepare(slice(b, b + 1)) for b in range(BAGS if skewed else 0)]
    ours(0)
    kept = torch.arange(int(lengths.max())) < lengths.view(-1, 1)
    for theirs, own in zip(padded(), arrays[4 if backward else 3 :], strict=False):
        rows = theirs.transpose(1, 2)[kept].flatten(1)
        torch.testing.assert_close(rows, own, rtol=1e-4, atol=1e-4)
    peers = {"padded": padded} | ({"bag_by_bag": lambda: [one() for one in each]} if each else {})
    return Contest([ours], timed(peers), times_every_peer=True)


def search(quantized: bool, count: int, k: int) -> Contest:
    """Each row spans exactly 255 steps of 1/64, so that int8 holds the peers' very numbers."""
    import faiss

    table = torch.randn(SEARCHED_ROWS, DIM).mul_(32).round_().clamp_(-128, 127)
    table[:, 0], table[:, 1] = -128, 127
    table, queries = table.div_(64), torch.randn(count, DIM)
    ids, scores = torch.empty(count, k, dtype=torch.int64), torch.empty(count, k)

    def job(weights: torch.Tensor) -> Call:
        sizes = (SEARCHED_ROWS, DIM, quantized)
        return native.Job("search", weights, *sizes, queries, count, k, ids, scores)

    index = faiss.IndexFlatIP(DIM)
    index.add(table.numpy())

    def with_faiss(blas_threshold: int) -> Any:
        faiss.cvar.distance_compute_blas_threshold = blas_threshold
        faiss.omp_set_num_threads(torch.get_num_threads())
        return index.search(queries.numpy(), k)

    products = torch.empty(count, SEARCHED_ROWS)
    peers: dict[str, Callable[[], Any]] = {
        "pytorch": lambda: torch.mm(queries, table.T, out=products).topk(k),
        "faiss": partial(with_faiss, 1 << 30),
        "faiss_blas": partial(with_faiss, 0),
    }
    ours = job(native.empty(table.shape, table.dtype).copy_(table))
    ours(0)
    torch.testing.assert_close((table[ids] * queries[:, None]).sum(2), scores, rtol=0, atol=1e-4)
    for peer in peers.values():
        torch.testing.assert_close(torch.as_tensor(peer()[0]), scores, rtol=0, atol=1e-4)
    return Contest([ours], timed(peers), on_plain_pages=[] if quantized else [job(table)])


def join(name: str) -> Contest:
    """The peers gather rows by an index that is made ahead, which is the least they can do."""
    lengths, newest = skewed_lengths(1024), 200
    offsets, cuts, total = prefix_sums(lengths), lengths // 3, int(lengths.sum())
    both, out = torch.randn(2 * total, DIM), native.empty((2 * total, DIM), torch.float32)
    arrays = (both[:total], both[total:], offsets, cuts)
    ours = native.Job("join", JOINS.index(name), *arrays, len(lengths), DIM, newest, out)
    bags = torch.arange(total).split(lengths.tolist())
    pieces = {
        "concat": [part for bag in bags for part in (bag, bag + total)],
        "interleave": [torch.arange(2 * total).view(2, -1).T.flatten()],
        "split": [bag[: len(bag) // 3] for bag in bags] + [bag[len(bag) // 3 :] for bag in bags],
        "last": [bag[-newest:] for bag in bags],
        "repeat": [torch.arange(len(bags)).repeat_interleave(lengths) + total],
    }
    index = torch.cat(pieces[name])
    result = out[: len(index)]
    theirs = torch.empty_like(result)
    peers = {"index_select": lambda: [torch.index_select(both, 0, index, out=theirs)]}
    return copy_contest(ours, lambda: [result], peers, 2 * result.nbytes)


def special_lookup(takes_max: bool) -> Contest:
    bags, length = 8192, 20
    table, ids = torch.randn(SEARCHED_ROWS, DIM), torch.randint(SEARCHED_ROWS, (bags * length,))
    ids[::7] = 0
    offsets, out = torch.arange(bags + 1) * length, torch.empty(bags, DIM)
    ours = native.Job("special_lookup", table, *table.shape, takes_max, ids, offsets, bags, out)
    mode = {"mode": "max"} if takes_max else {"mode": "mean", "padding_idx": 0}
    peer = partial(embedding_bag, ids, table, offsets[:-1], **mode)
    ours(0)
    torch.testing.assert_close(peer(), out)
    return Contest([ours], timed({"pytorch": peer}))


def cases() -> Iterator[Case]:
    for skewed, causal, backward in itertools.product([False, True], repeat=3):
        name = f"{'skewed' if skewed else 'equal'}{'_causal' * causal}{'_backward' * backward}"
        yield Case(f"seq/attention_{name}", partial(attention, skewed, causal, backward))
    for quantized, count, k in itertools.product([False, True], [1, 64], [10, 100]):
        name = f"{'int8' if quantized else 'fp32'}_{count}_queries_top_{k}"
        yield Case(f"seq/search_{name}", partial(search, quantized, count, k))
    for name in JOINS:
        yield Case(f"seq/rows_{name}", partial(join, name))
    yield Case("seq/pool_max", partial(special_lookup, True))
    yield Case("seq/pool_mean_with_padding", partial(special_lookup, False))
