"""The format of recorded.txt, and seeded inputs to record.

The file has a line `case NAME` for each case, then a line for each of its arrays: a name, and the
elements in row-major order.
"""

from importlib.metadata import version

import torch
from torchrec import KeyedJaggedTensor

lines = ["# " + ", ".join(f"{p} {version(p)}" for p in ["torchrec", "fbgemm-gpu-cpu", "torch"])]


def case(name):
    lines.append(f"case {name}")


def put(**arrays):
    for name, array in arrays.items():
        items = torch.as_tensor(array).detach().flatten().tolist()
        lines.append(
            " ".join([name, *(f"{x:.9g}" if isinstance(x, float) else str(int(x)) for x in items)])
        )


def put_batch(name, batch):
    put(**{f"{name}.keys": [int(key[1:]) for key in batch.keys()]})  # noqa: SIM118
    put(**{f"{name}.values": batch.values(), f"{name}.lengths": batch.lengths()})
    put(**{f"{name}.length_per_key": batch.length_per_key()})
    put(**{f"{name}.stride_per_key": batch.stride_per_key()})
    if batch.weights_or_none() is not None:
        put(**{f"{name}.weights": batch.weights()})
    if batch.variable_stride_per_key():
        put(**{f"{name}.strides": batch.stride_per_key_per_rank()})


def floats(*shape):
    return (torch.randint(-32, 33, shape) / 16).requires_grad_()


def random_batch(keys, stride=None, strides=None, rows=20, weighted=True, inverse=None):
    lengths = torch.randint(4, (keys * stride if strides is None else sum(map(sum, strides)),))
    count, names = int(lengths.sum()), [f"k{k}" for k in range(keys)]
    return KeyedJaggedTensor(
        names,
        torch.randint(rows, (count,)),
        floats(count).detach() if weighted else None,
        lengths,
        stride_per_key_per_rank=strides,
        inverse_indices=None if inverse is None else (names, inverse),
    )
