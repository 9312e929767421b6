"""The data and flags on which dlrm_train is compared with TorchRec's DLRM."""

import random

STEPS, BATCH, ROWS, RATES = 50, 8, 11, {"dot": 0.3, "dcn": 0.02}
MODEL = [
    *["--embedding_dim=4", "--dense_arch_layer_sizes=8,4", "--over_arch_layer_sizes=12,8,1"],
    *[f"--num_embeddings_per_feature={ROWS}", "--dcn_num_layers=2", "--dcn_low_rank_dim=3"],
]


def samples():
    """Made-up rows: a label, 13 integers and 26 ids."""
    draw = random.Random(0).random
    for _ in range(STEPS * BATCH):
        dense, ids = [int(draw() * 50) for _ in range(13)], [int(draw() * 999) for _ in range(26)]
        yield int(draw() < (0.8 if ids[0] % ROWS < 4 else 0.1)), dense, ids


def text():
    return "".join(
        "\t".join([str(label), *map(str, dense), *(f"{id:08x}" for id in ids)]) + "\n"
        for label, dense, ids in samples()
    )
