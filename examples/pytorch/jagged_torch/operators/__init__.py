"""FBGEMM's operators, `torch.ops.fbgemm`. Importing this defines them.

Each is made of kernels and PyTorch's own operators, and so has their gradients and fake kernels.
"""

from . import bucketize, devices, jagged, left_out, metadata, pooled, quantize, sparse

__all__ = ["bucketize", "devices", "jagged", "left_out", "metadata", "pooled", "quantize", "sparse"]
