"""The CPU cases: each subject has its C++ side beside its Python."""

import ctypes
from pathlib import Path

import torch

# PyTorch's wheel has cpuinfo twice, and only the copy in libtorch.so is ever filled in. FBGEMM
# would bind to that in libc10.so, find no AVX2 there, and run portable loops in place of its JIT
# kernels. This lets it find the right one, and so must come before FBGEMM loads.
ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch.so"), ctypes.RTLD_GLOBAL)
