"""Arrays as NumPy, safetensors, PyTorch and TorchRec's Criteo tools store them."""

import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torchrec.datasets.criteo import BinaryCriteoUtils

FILES = Path(__file__).with_name("files")
TYPES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64".split()  # noqa: SIM905
COUNTING = np.arange(6).reshape(2, 3)

for version in (1, 2, 3):
    with open(FILES / f"version{version}.npy", "wb") as file:
        np.lib.format.write_array(file, COUNTING.astype("f4"), version=(version, 0))
np.save(FILES / "fortran.npy", np.asfortranarray(COUNTING))
np.save(FILES / "big_endian.npy", COUNTING.astype(">i4"))

arrays = {name: COUNTING.astype(name) for name in TYPES}
arrays |= {"scalar": np.array(7), "empty": np.zeros((0, 4)), "cube": np.arange(24).reshape(2, 3, 4)}
np.savez(FILES / "arrays.npz", **arrays, text=np.array(["a"]), record=np.zeros(1, "i4,f4"))
np.savez_compressed(FILES / "compressed.npz", w=COUNTING)
limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0  # the records of a file over 4 GiB
np.savez(FILES / "zip64.npz", a=COUNTING, w=COUNTING.astype("f4"))
zipfile.ZIP64_LIMIT = limit

tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
tensors["bfloat16"] = torch.from_numpy(COUNTING).bfloat16()
tensors["float8"] = torch.zeros(2, dtype=torch.float8_e4m3fn)
safetensors.torch.save_file(tensors, FILES / "arrays.safetensors", {"note": "é"})
torch.save({"w": tensors["float32"]}, FILES / "pickled.pt")

# Synthetic rows. Each day's least integer is -1, for which TorchRec's transform is log(x + 3).
random = np.random.default_rng(0)
for day, rows in enumerate([5, 4]):
    cells = [
        [random.integers(2), -1, *random.integers(0, 999, 12)]
        + [f"{id:08x}" for id in random.integers(0, 2**32, 26)]
        for _ in range(rows)
    ]
    cells[1][3] = cells[2][20] = ""
    text = FILES / f"day_{day}.tsv"
    text.write_text("".join("\t".join(map(str, row)) + "\n" for row in cells))
    parts = [str(FILES / f"day_{day}_{part}.npy") for part in ("dense", "sparse", "labels")]
    BinaryCriteoUtils.tsv_to_npys(str(text), *parts)
np.savez(
    FILES / "multi_hot.npz",
    **{str(f): np.arange(5 * (1 + f % 3), dtype="i4").reshape(5, -1) + 100 * f for f in range(26)},
)
