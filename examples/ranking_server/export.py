"""Trains a small TorchRec model, and exports two versions of it for ranking_server."""

import argparse
from pathlib import Path

import torch
import torchrec
from safetensors.torch import save_file
from torchrec.inference.modules import quantize_embeddings

USER_KEYS, ITEM_KEYS, DIM, CANDIDATES = ["user", "history"], ["item", "category"], 32, 500


def export(model: torch.nn.Module, path: Path) -> torch.nn.Module:
    """This is all that serving needs. Returns the quantized model."""
    four_bits = {"history": torch.quint4x2, "item": torch.quint4x2}
    served = quantize_embeddings(model, torch.qint8, False, per_table_weight_dtype=four_bits)
    # TorchRec wraps the bytes of 4- and 2-bit tables in a subclass of Tensor.
    save_file({k: getattr(t, "elem", t).contiguous() for k, t in served.state_dict().items()}, path)
    return served


def score(
    model: torch.nn.Module, users: torchrec.KeyedJaggedTensor, items: torchrec.KeyedJaggedTensor
) -> torch.Tensor:
    """A row for each user, with a column for each of its candidates."""
    user = model["user_side"](users).values().unsqueeze(1)
    item = model["item_side"](items).values().view(len(user), -1, 2 * DIM)
    return model["head"](user * item).squeeze(2).sigmoid()


def draw(keys: list[str], samples: int, longest: int, rows: int) -> torchrec.KeyedJaggedTensor:
    """One id under the first key, and any number under the second."""
    lengths = torch.cat([torch.ones(samples).long(), torch.randint(longest + 1, (samples,))])
    return torchrec.KeyedJaggedTensor(
        keys, torch.randint(rows, (int(lengths.sum()),)), None, lengths
    )


def collection(keys: list[str], rows: int) -> torchrec.EmbeddingBagCollection:
    poolings = [torchrec.PoolingType.SUM, torchrec.PoolingType.MEAN]
    return torchrec.EmbeddingBagCollection(
        [
            torchrec.EmbeddingBagConfig(
                rows,
                DIM,
                key,
                feature_names=[key],
                pooling=pooling,
                weight_init_min=-1,
                weight_init_max=1,
            )
            for key, pooling in zip(keys, poolings, strict=True)
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="in each table")
    parser.add_argument("--requests", type=int, default=200, help="synthetic ones to record")
    arguments = parser.parse_args()
    folder, rows, count = arguments.folder, arguments.rows, arguments.requests
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = torch.nn.ModuleDict(
        {"user_side": collection(USER_KEYS, rows), "item_side": collection(ITEM_KEYS, rows)}
    )
    model["head"] = torch.nn.Linear(2 * DIM, 1)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
    users, items = draw(USER_KEYS, count, 50, rows), draw(ITEM_KEYS, count * CANDIDATES, 3, rows)
    clicks = torch.randint(2, (count, CANDIDATES)).float()
    requests = {"user_ids": users.values().int(), "user_offsets": users.offsets().int()}
    requests |= {"item_ids": items.values().int(), "item_offsets": items.offsets().int()}
    for version in range(2):
        for _ in range(3):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy(score(model, users, items), clicks).backward()
            optimizer.step()
        served = export(model, folder / f"model_{version}.safetensors")
        requests[f"scores_{version}"] = score(served, users, items).detach()
    save_file(requests, folder / "requests.safetensors")


if __name__ == "__main__":
    main()
