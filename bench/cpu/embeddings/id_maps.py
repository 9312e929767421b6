"""The idmap/ cases: raw ids to rows beside Boost, FBGEMM and TorchRec; a step; and a delta."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchrec
from safetensors.torch import load_file
from torchrec.modules.mc_modules import LRU_EvictionPolicy, MCHManagedCollisionModule

from cpu.inputs.workloads import MLPERF, Shape, Workload, draw_ids, make_batches, prefix_sums
from harness import native
from harness.contest import Case, Contest
from harness.turns import Call

BATCH, PROBES = 1 << 16, 128
ROWS = {"cached": 1 << 15, "memory": 1 << 23}


def raw_ids(numbers: torch.Tensor) -> torch.Tensor:
    """Sparse, distinct, and none of those that a peer reserves."""
    return (numbers + 1) * 0x1E3779B97F4A7C15 & (1 << 62) - 1


def known_among(rows: int, seen: torch.Tensor) -> torch.Tensor:
    """Those that our map holds once it has seen them all."""
    out = torch.empty_like(seen)
    native.Job("find", rows, seen, len(seen), seen, len(seen), out)(0)
    return seen[out >= 0]


def fbgemm_find(rows: int, held: torch.Tensor, ids: torch.Tensor) -> Call:
    slots = native.empty((rows, 1), torch.int64).fill_(-1)
    # What it does not find, it sends to its home.
    homes = torch.ops.fbgemm.zero_collision_hash(held, slots, 1, True, readonly=True)[0]
    native.call("fill_by_probing", held, homes, len(held), slots, rows, PROBES)
    find = partial(torch.ops.fbgemm.zero_collision_hash, readonly=True, disable_fallback=True)
    return lambda i: find(ids[i], slots, PROBES, True)[0]


def torchrec_module(rows: int, held: torch.Tensor, interval: int) -> Any:
    """Its last row is for the ids that have none."""
    module = MCHManagedCollisionModule(
        rows + 1, torch.device("cpu"), LRU_EvictionPolicy(), interval, input_hash_size=2**62
    )
    module._mch_sorted_raw_ids[: len(held)] = held.sort().values
    return module


def as_features(ids: torch.Tensor) -> list[dict[str, Any]]:
    lengths = torch.tensor([ids.shape[1]])
    return [{"t": torchrec.JaggedTensor(values, lengths=lengths)} for values in ids]


def build_find(rows: int, load: float, kind: str) -> Contest:
    seen = raw_ids(torch.arange(int(rows * load)))
    held, inputs = known_among(rows, seen), max(4, rows // BATCH)
    ids = held[draw_ids(len(held), inputs * BATCH, kind == "power_law")].view(inputs, BATCH)
    if kind == "misses":
        ids = raw_ids(len(seen) + torch.randint(1 << 40, ids.shape))
    out, boost_out = torch.empty(BATCH, dtype=torch.int64), torch.empty(BATCH, dtype=torch.int64)
    ours = native.Job("find", rows, seen, len(seen), ids, BATCH, out)
    module, features = torchrec_module(rows, held, 1).eval(), as_features(ids)
    peers: dict[str, Any] = {
        "boost": native.Job("boost_find", held, len(held), ids, BATCH, boost_out),
        "fbgemm": fbgemm_find(rows, held, ids),
        "torchrec": lambda i: module.remap(features[i])["t"].values(),
    }
    ours(0)
    peers["boost"](0)
    found = out >= 0
    assert found.equal(torch.full_like(found, kind != "misses")) and found.equal(boost_out >= 0)
    assert found.equal(peers["torchrec"](0) < rows)
    # Its probes leave some ids of a full table with no slot.
    assert (found == (peers["fbgemm"](0) >= 0)).float().mean() > 0.95
    return Contest([ours], peers, inputs=inputs, times_every_peer=True)


def build_admit(rows: int, new_share: float) -> Contest:
    """A call is one of TorchRec's eviction intervals. New ids come back only long after."""
    batch, steps = min(BATCH, rows // 16), 8
    seen = raw_ids(torch.arange(rows * 2 if new_share else rows * 9 // 10))
    held = known_among(rows, seen)
    inputs = max(4, int(2 * rows / (new_share or 1)) // (batch * steps))
    ids = held[draw_ids(len(held), inputs * steps * batch, power_law=True)]
    fresh = raw_ids(len(seen) + torch.arange(len(ids)))
    ids = fresh.where(torch.rand(len(ids)) < new_share, ids).view(-1, batch)
    module, features = torchrec_module(rows, held, steps), as_features(ids)
    peers: dict[str, Call] = {
        "boost": native.Job("boost_admit", held, len(held), ids, batch, steps),
        "torchrec": lambda i: [module.profile(one) for one in features[i * steps :][:steps]],
    }
    ours = native.Job("admit", rows, seen, len(seen), ids, batch, steps)
    return Contest([ours], peers, inputs=inputs, times_every_peer=True)


def build_step(shape: Shape) -> Contest:
    """Both sides use four fifths of each table's rows, which the maps hold from the start."""
    used = replace(shape, rows=[max(rows * 4 // 5, 1) for rows in shape.rows])
    batches = make_batches(used)
    every_id = raw_ids(torch.cat(list(map(torch.arange, used.rows)))), prefix_sums(used.rows)
    no_tables = [torch.empty(0)] * len(shape.rows)
    raw = Workload(shape, no_tables, [(raw_ids(ids), offsets) for ids, offsets in batches])
    warm = Workload(replace(shape, batch_size=1), no_tables, [every_id])
    out = native.empty((shape.batch_size, sum(shape.dims)), torch.float32)
    grad = native.empty(out.shape, out.dtype).normal_()
    ours = native.Job("collection_step", raw, warm, out, grad)
    plain = native.Job("collection_step", Workload(shape, no_tables, batches), None, out, grad)
    ours(0)
    assert out.count_nonzero() > 0.99 * out.numel()
    return Contest([ours], {"without maps": plain}, inputs=len(batches))


def build_delta() -> Contest:
    rows, dim, folder = 1 << 20, 128, tempfile.TemporaryDirectory()
    ids = raw_ids(torch.arange(rows // 100))
    delta, whole = (
        native.Job("save", bytes(Path(folder.name, name)), rows, dim, ids, len(ids), int(is_whole))
        for name, is_whole in [("delta", False), ("whole", True)]
    )

    def check() -> dict[str, object]:
        assert load_file(Path(folder.name, "delta"))["ids.t"].sort()[0].equal(ids.sort()[0])
        return {}

    return Contest([delta], {"a full save": whole}, findings=check)


def cases() -> Iterator[Case]:
    for place, rows in ROWS.items():
        for kind in ("uniform", "power_law", "misses"):
            for percent in (50, 90):
                build = partial(build_find, rows, percent / 100, kind)
                yield Case(f"idmap/find_{kind}_{percent}_{place}", build)
        yield Case(f"idmap/find_after_evictions_{place}", partial(build_find, rows, 3, "uniform"))
        yield Case(f"idmap/admit_hits_{place}", partial(build_admit, rows, 0))
        yield Case(f"idmap/admit_new_{place}", partial(build_admit, rows, 0.25))
    yield Case("idmap/step_uniform", partial(build_step, MLPERF))
    yield Case("idmap/step_power_law", partial(build_step, replace(MLPERF, power_law=True)))
    yield Case("idmap/save_delta", build_delta, threaded=False)
