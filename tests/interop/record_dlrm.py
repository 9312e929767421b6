"""The initial weights of TorchRec's DLRM, its loss in each step, and its metrics at the end."""

import json
import sys
from pathlib import Path

import torch
import torchrec
from safetensors.torch import save_file
from torchrec.models.dlrm import DLRM, DLRM_DCN

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from dlrm_cases import BATCH, RATES, ROWS, STEPS, samples  # noqa: E402

FILES, KEYS = Path(__file__).with_name("files"), [f"cat_{f}" for f in range(26)]
labels, dense, ids = map(torch.tensor, zip(*samples(), strict=True))


def logits_and_loss(model, rows):
    values = ids[rows].T.flatten() % ROWS
    sparse = torchrec.KeyedJaggedTensor(KEYS, values, lengths=torch.ones_like(values))
    logits = model(dense[rows].float().log1p(), sparse).squeeze(1)
    return logits, torch.binary_cross_entropy_with_logits(logits, labels[rows].float()).mean()


recorded = {}
for kind, rate in RATES.items():
    torch.manual_seed(1)
    tables = torchrec.EmbeddingBagCollection(
        [torchrec.EmbeddingBagConfig(ROWS, 4, f"t_{key}", feature_names=[key]) for key in KEYS]
    )
    if kind == "dot":
        model = DLRM(tables, 13, [8, 4], [12, 8, 1])
        optimizer = torch.optim.SGD(model.parameters(), rate)
    else:
        model = DLRM_DCN(tables, 13, [8, 4], [12, 8, 1], 2, 3)
        optimizer = torch.optim.Adagrad(model.parameters(), rate, eps=1e-8)
    save_file(model.state_dict(), FILES / f"dlrm_{kind}.safetensors")
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = logits_and_loss(model, slice(step * BATCH, (step + 1) * BATCH))[1]
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 6))
    logits, loss = logits_and_loss(model, slice(None))
    gaps = logits[labels == 1, None] - logits[labels == 0]
    recorded[kind] = {
        "losses": losses,
        "auc": (gaps.sign().mean().item() + 1) / 2,
        "logloss": loss.item(),
    }
(FILES / "dlrm.json").write_text(json.dumps(recorded) + "\n")
