"""`python -m jagged_torch --check`: tries each part, and prints what works."""

import importlib.metadata
import importlib.util
import warnings
from collections.abc import Callable
from functools import partial

from .hook import install


def versions() -> str:
    import torch

    install()
    return f"PyTorch {torch.__version__}, jagged_torch {importlib.metadata.version('jagged_torch')}"


def torchrec_imports() -> str:
    import torchrec  # noqa: F401

    return f"version {importlib.metadata.version('torchrec')} imports"


def trains_on(name: str) -> str:
    import torch

    from .kernels import sessions
    from .modules.configs import ComputeDevice, EmbeddingLocation
    from .modules.fused import SplitTableBatchedEmbeddingBagsCodegen

    ids, lengths = torch.tensor([1, 1], device=name), torch.tensor([2], device=name)
    spec = (3, 4, EmbeddingLocation.DEVICE, ComputeDevice.CUDA)
    table = SplitTableBatchedEmbeddingBagsCodegen([spec], device=ids.device, learning_rate=0.5)
    offsets = torch.ops.fbgemm.asynchronous_complete_cumsum(lengths)
    table(ids, offsets).sum().backward()
    if (result := table(ids, offsets).tolist()) != [[-2.0] * 4]:
        raise RuntimeError(f"a step and a lookup gave {result}")
    if sessions.lacks_kernels(ids.device):
        return "operators, lookup and training work, through the host: this build has no kernels"
    with sessions.on(ids.device) as session:
        return f"operators, lookup and training work, with {session.describe_device()}"


def passes(name: str, attempt: Callable[[], str]) -> bool:
    try:
        print(f"{name}: {attempt()}")
    except Exception as error:
        print(f"{name}: FAILS: {type(error).__name__}: {error}")
        return False
    return True


def report() -> int:
    warnings.simplefilter("ignore")
    if not passes("package", versions):
        return 1
    import torch

    from .kernels import sessions

    counts = {"cuda": torch.cuda.device_count(), "xpu": torch.xpu.device_count()}
    devices = ["cpu", *(f"{kind}:{gpu}" for kind, count in counts.items() for gpu in range(count))]
    results = [passes(device, partial(trains_on, device)) for device in devices]
    for kind in counts if len(devices) == 1 else []:
        built = "not built" if sessions.lacks_kernels(torch.device(kind)) else "built"
        print(f"{kind}: PyTorch finds no GPU; the kernels are {built}")
    if importlib.util.find_spec("torchrec") is None:
        print("torchrec: not installed")
    else:
        results.append(passes("torchrec", torchrec_imports))
    return 0 if all(results) else 1
