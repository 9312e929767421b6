"""Records the cases on the real FBGEMM, on a CPU."""

import json
from pathlib import Path

import fbgemm_gpu
import torch
from cases import CASES, Make

FILES = Path(__file__).parent / "recorded"


def plain(result):
    if isinstance(result, torch.Tensor):
        values = result.detach().flatten().tolist()
        if result.is_floating_point():
            values = [float(f"{value:.7g}") for value in values]
        return {"dtype": str(result.dtype)[6:], "shape": list(result.shape), "values": values}
    if isinstance(result, dict):
        return {key: plain(value) for key, value in result.items()}
    return [plain(item) for item in result] if isinstance(result, list | tuple) else result


def schemas():
    """Of every operator that the stand-in's source defines."""
    source = Path(__file__).parents[2] / "examples/pytorch/jagged_torch/operators"
    text = "".join(file.read_text() for file in source.glob("*.py"))
    names = (
        name.partition("::")[2]
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("fbgemm::")
    )
    ours = (name for name in names if f"def {name}(" in text or f'"{name}(' in text)
    return {name: str(getattr(torch.ops.fbgemm, name).default._schema) for name in sorted(ours)}


if __name__ == "__main__":
    assert "jagged" not in fbgemm_gpu.__version__, "this must be the real FBGEMM"
    results = {"versions": [torch.__version__, fbgemm_gpu.__version__], "schemas": schemas()}
    for name, case in CASES.items():
        results[name] = plain(case(Make("cpu")))
    lines = (
        f"{json.dumps(name)}:{json.dumps(one, separators=(',', ':'))}"
        for name, one in results.items()
    )
    (FILES / "cpu.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
