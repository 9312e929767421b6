"""dlrm.py on two ranks, against what it printed on the real FBGEMM."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from record import FILES


def test_dlrm_gives_fbgemms_losses_and_logits():
    if "JAGGED_DATA_DIR" not in os.environ:
        pytest.skip("JAGGED_DATA_DIR is not set")
    pytest.importorskip("torchrec")
    rows = Path(os.environ["JAGGED_DATA_DIR"]) / "criteo/kaggle_train_7200.tsv"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    printed = subprocess.check_output(
        [*torchrun, "-m", "jagged_torch", Path(__file__).with_name("dlrm.py"), rows],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    ours, theirs = (
        json.loads(printed.splitlines()[-1]),
        json.loads((FILES / "dlrm.json").read_text()),
    )
    assert ours.keys() == theirs.keys()
    for name in theirs:
        # A last bit of fp32 may tip a rounding to 16 bits.
        tolerance = {"torch.float16": 2e-3, "torch.bfloat16": 2e-2}.get(name, 1e-5)
        assert ours[name] == pytest.approx(theirs[name], abs=tolerance), name
