"""The io/ case: Criteo text to batches, beside TorchRec's conversion of the same file."""

import contextlib
import io
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy
import torch

from harness import native
from harness.contest import Case, Contest

ROWS = 50_000


def synthetic_rows() -> Iterator[str]:
    """Cells are empty, and integers long, about as often as in the Kaggle set."""
    draw = random.Random(0)
    while True:
        label = [str(int(draw.random() < 0.25))]
        dense = [
            str(int(draw.paretovariate(0.5)) % 10**6) * (draw.random() > 0.2) for _ in range(13)
        ]
        sparse = [f"{draw.getrandbits(32):08x}" * (draw.random() > 0.11) for _ in range(26)]
        yield "\t".join(label + dense + sparse)


def build(source: Path | None) -> Contest:
    from torchrec.datasets.criteo import BinaryCriteoUtils

    if source is None:
        rows = synthetic_rows()
    else:
        with source.open() as file:
            rows = cycle([line.rstrip("\n") for line in islice(file, ROWS)])
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "day_0")
    path.write_text("\n".join(islice(rows, ROWS)) + "\n")

    def torchrec(_: int) -> None:
        outputs = [f"{folder.name}/{name}.npy" for name in ("dense", "sparse", "labels")]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            BinaryCriteoUtils.tsv_to_npys(str(path), *outputs)

    id_sum = torch.zeros(1, dtype=torch.int64)
    ours = native.Job("read_criteo", bytes(path), id_sum)
    ours(0)
    torchrec(0)
    if int(id_sum) != int(numpy.load(f"{folder.name}/sparse.npy").astype(numpy.uint32).sum()):
        raise AssertionError("TorchRec read other ids")
    return Contest([ours], {"torchrec": torchrec}, bytes_read=path.stat().st_size)


def cases(source: Path | None) -> Iterator[Case]:
    yield Case("io/criteo_text", partial(build, source), threaded=False)
