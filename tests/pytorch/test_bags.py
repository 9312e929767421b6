"""`embedding_bags` against nn.EmbeddingBag."""

import pytest
import torch
from jagged_torch import embedding_bags


@pytest.mark.parametrize("size", [0, 1, 33])
@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_it_matches_embedding_bag(device, mode, weighted, size):
    torch.manual_seed(0)
    bags = [torch.nn.EmbeddingBag(50, dim, mode=mode, device=device) for dim in (16, 5)]
    tables = [bag.weight.detach().clone().requires_grad_() for bag in bags]
    lengths = torch.randint(5, (2 * size,), device=device)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    ids = torch.randint(50, (int(offsets[-1]),), device=device)
    weights = torch.rand(len(ids), device=device, requires_grad=True) if weighted else None

    ours = embedding_bags(tables, ids, offsets, weights, mode)
    parts = []
    for t, bag in enumerate(bags):
        part = offsets[t * size : (t + 1) * size + 1]
        own = slice(int(part[0]), int(part[-1]))
        parts.append(bag(ids[own], part[:-1] - part[0], weights[own] if weighted else None))
    theirs = torch.cat(parts, 1)
    torch.testing.assert_close(ours, theirs)

    grad, extra = torch.randn(21, size, device=device).T, [weights] if weighted else []
    our_grads = torch.autograd.grad(ours, tables + extra, grad)
    their_grads = torch.autograd.grad(theirs, [bag.weight for bag in bags] + extra, grad)
    for our, their in zip(our_grads, their_grads, strict=True):
        torch.testing.assert_close(our.to_dense(), their)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([50], "id 50 is outside the table's 50 rows"),
        ([1.0], "float32, but must be int32 or int64"),
    ],
)
def test_bad_ids_are_errors(device, ids, cause):
    table = torch.zeros(4, 50, device=device).T
    with pytest.raises(RuntimeError, match=cause):
        embedding_bags(
            [table], torch.tensor(ids, device=device), torch.tensor([0, 1], device=device)
        )
