"""examples/pytorch_extension against nn.EmbeddingBag, on each device that PyTorch has."""

import gc
import itertools
import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "examples" / "pytorch_extension"))
import jagged_torch  # noqa: E402

torch.manual_seed(0)
devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
kinds = [("sum", False), ("sum", True), ("mean", False)]
for device, (mode, weighted), size in itertools.product(devices, kinds, [0, 1, 33]):
    bags = [torch.nn.EmbeddingBag(50, dim, mode=mode, device=device) for dim in (16, 5)]
    tables = [bag.weight.detach().clone().requires_grad_() for bag in bags]
    lengths = torch.randint(5, (2 * size,), device=device)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    ids = torch.randint(50, (int(offsets[-1]),), device=device)
    weights = torch.rand(len(ids), device=device, requires_grad=True) if weighted else None

    ours = jagged_torch.embedding_bags(tables, ids, offsets, weights, mode)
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

for arguments, cause in [
    ((torch.tensor([50]), torch.tensor([0, 1, 1])), "id 50 is outside the table's 50 rows"),
    ((torch.tensor([1.0]), torch.tensor([0, 1, 1])), "the tensor is fp32, but must be int64"),
]:
    try:
        jagged_torch.embedding_bags([table.cpu() for table in tables], *arguments)
        raise AssertionError(f"no error; expected: {cause}")
    except RuntimeError as error:
        assert cause in str(error), error

assert jagged_torch._lent, "its scratch should be PyTorch's memory"
jagged_torch._sessions.clear()
gc.collect()
assert not jagged_torch._lent, "and should all come back"
print(f"the extension matches nn.EmbeddingBag on {' and '.join(devices)}")
