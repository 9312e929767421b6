"""Reads what `test_files_cpu [record]` wrote. The C++ tests then hold us to those bytes."""

import zipfile
from pathlib import Path

import numpy as np
import torch
import torchrec
from safetensors import safe_open
from safetensors.torch import load_file

FILES = Path(__file__).with_name("files")
COUNTING = np.arange(6).reshape(2, 3)
EXPECTED = {
    "matrix": COUNTING.astype("f4"),
    "block": COUNTING.astype("f4")[:, 1:],
    "ids é": np.array([-1, 2**40]),
    "bytes": np.array([1, 2, 3], "u1"),
    "half": np.array([0.5], "f2"),
    "empty": np.zeros((0, 4), "f8"),
}


def check(arrays):
    assert set(arrays) == set(EXPECTED)
    for name, array in EXPECTED.items():
        np.testing.assert_array_equal(np.asarray(arrays[name]), array, strict=True)


np.testing.assert_array_equal(np.load(FILES / "ours.npy", "r"), EXPECTED["matrix"], strict=True)
assert zipfile.ZipFile(FILES / "ours.npz").testzip() is None
check(np.load(FILES / "ours.npz"))
check(load_file(FILES / "ours.safetensors"))
assert safe_open(FILES / "ours.safetensors", "pt").metadata() == {"note": 'a "b"'}

config = torchrec.EmbeddingBagConfig(
    name="t", num_embeddings=2, embedding_dim=3, feature_names=["t"]
)
for name, strict in [("ours_state_dict", True), ("checkpoint_3", False)]:
    tables = torchrec.EmbeddingBagCollection([config])
    tables.load_state_dict(load_file(FILES / f"{name}.safetensors"), strict=strict)
    assert torch.equal(tables.embedding_bags["t"].weight, torch.from_numpy(EXPECTED["matrix"]))
print("NumPy, safetensors and TorchRec read our files")
