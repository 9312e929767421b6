"""FBGEMM's JIT kernels as a peer, called from C++ with no operator around them."""

import ctypes
from pathlib import Path

import fbgemm_gpu
import torch

from cpu.inputs.workloads import Workload
from harness import native
from harness.turns import Call

LIBRARY = ctypes.CDLL(str(Path(fbgemm_gpu.__file__).parent / "fbgemm.so"))

# The wheel has no headers. These make kernels for 32-bit ids and offsets, and an output of floats.
_WHOLE_BYTES = (
    "_ZN6fbgemm33GenerateEmbeddingSpMDMWithStridesI{}iifLb0EEE"
    "NS_29EmbeddingSpMDMKernelSignatureIT_T0_T1_T2_E4TypeElbbibbllbbbb"
)
GENERATORS = {
    32: _WHOLE_BYTES.format("f"),
    16: _WHOLE_BYTES.format("t"),
    8: _WHOLE_BYTES.format("h"),
    4: "_ZN6fbgemm37GenerateEmbeddingSpMDMNBitWithStridesIiifLb0EEE"
    "NS_29EmbeddingSpMDMKernelSignatureIhT_T0_T1_E4TypeEilbbibbllbbbi",
}


def instruction_set() -> str:
    """That of the kernels which FBGEMM generates."""
    names = ["portable", "avx2", "avx512", "avx512 on ymm", "avx512", "avx512 on ymm", "sve"]
    return str(names[LIBRARY._ZN6fbgemm20fbgemmInstructionSetEv()])


def hide_avx512() -> None:
    """From FBGEMM's 4-bit kernels, its own and PyTorch's, which ask cpuinfo and heed no setting."""
    folder = Path(torch.__file__).parent / "lib"
    instruction_set()  # which fills cpuinfo in
    features = (ctypes.c_bool * 32).in_dll(ctypes.CDLL(str(folder / "libtorch.so")), "cpuinfo_isa")
    avx512f = 29
    features[avx512f] = False
    for library in (LIBRARY, ctypes.CDLL(str(folder / "libtorch_cpu.so"))):
        has_avx512 = library._ZN6fbgemm22fbgemmHasAvx512SupportEv
        has_avx512.restype = ctypes.c_bool
        if has_avx512():
            raise RuntimeError("FBGEMM still finds AVX-512, so cpuinfo's layout has changed")


def generator(bits: int) -> ctypes.c_void_p:
    return ctypes.cast(LIBRARY[GENERATORS[bits]], ctypes.c_void_p)


def lookup(workload: Workload, bits: int, out: torch.Tensor) -> Call:
    """Its kernels are made beforehand."""
    return native.Job("fbgemm_lookup", generator(bits), workload, out)
