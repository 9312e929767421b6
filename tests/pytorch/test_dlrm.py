"""dlrm.py on two ranks, against what it printed on the real FBGEMM; and on a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from record import FILES


def run_dlrm(ranks, on_gpu):
    if "JAGGED_DATA_DIR" not in os.environ:
        pytest.skip("JAGGED_DATA_DIR is not set")
    pytest.importorskip("torchrec")
    rows = Path(os.environ["JAGGED_DATA_DIR"]) / "criteo/kaggle_train_7200.tsv"
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    program = ["-m", "jagged_torch", Path(__file__).with_name("dlrm.py"), rows]
    printed = subprocess.check_output(
        [sys.executable, *torchrun, *program],
        env=os.environ | ({} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}),
    )
    return json.loads(printed.splitlines()[-1])


def assert_alike(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        # A last bit of fp32 may tip a rounding to 16 bits.
        tolerance = {"torch.float16": 2e-3, "torch.bfloat16": 2e-2}.get(name, 1e-5)
        assert ours[name] == pytest.approx(theirs[name], abs=tolerance), name


def test_dlrm_gives_fbgemms_losses_and_logits():
    assert_alike(run_dlrm(2, on_gpu=False), json.loads((FILES / "dlrm.json").read_text()))


def test_dlrm_on_a_gpu_gives_the_cpus_losses_and_logits():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    on_gpu, on_cpu = run_dlrm(1, on_gpu=True), run_dlrm(1, on_gpu=False)
    assert_alike(on_gpu, on_cpu)
