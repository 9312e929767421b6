"""Quantized bytes and state_dicts, with what their makers look up in them."""

import copy
from pathlib import Path

import torch
import torchrec
from safetensors.torch import save_file
from torchrec.inference.modules import quantize_embeddings
from torchrec.quant.embedding_modules import quant_prep_enable_quant_state_dict_split_scale_bias

FILES = Path(__file__).with_name("files")
torch.manual_seed(0)
torch.set_grad_enabled(False)
fbgemm, quantized = torch.ops.fbgemm, torch.ops.quantized

rows = torch.randn(24, 40) * 10.0 ** torch.linspace(-9, 3, 24).unsqueeze(1)
rows[0], rows[1], rows[2] = 0, 2.5, 0.1
rows[3] = torch.arange(40) % 7 / 2  # ties
rows[4] = 1000.3 + rows[4]  # the rounded bias lies above the whole row
ids, offsets = torch.randint(24, (12,)), torch.tensor([0, 5, 5, 6, 12])
weights = torch.rand(12)
recorded = {"rows": rows, "ids": ids, "offsets": offsets, "weights": weights}
recorded["fbgemm_8_wide"] = fbgemm.FloatToFused8BitRowwiseQuantized(rows)
for bits in (8, 4, 2):
    packed = fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(rows, bits)
    recorded[f"fbgemm_{bits}"] = packed
    recorded[f"fbgemm_{bits}.values"] = fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(packed, bits)
for name, kind in [("torch_8_wide", "byte"), ("torch_4", "4bit"), ("torch_2", "2bit")]:
    packed = recorded[name] = getattr(quantized, f"embedding_bag_{kind}_prepack")(rows)
    recorded[f"{name}.pooled"] = getattr(quantized, f"embedding_bag_{kind}_rowwise_offsets")(
        packed, ids, offsets, per_sample_weights=weights, include_last_offset=True
    )
save_file(recorded, FILES / "quantized.safetensors")

# Four tables of 10 x 16, each with a key of its own name; "b" is pooled by the mean.
configs = [
    torchrec.EmbeddingBagConfig(
        name=name,
        num_embeddings=10,
        embedding_dim=16,
        feature_names=[name],
        pooling=torchrec.PoolingType.MEAN if name == "b" else torchrec.PoolingType.SUM,
    )
    for name in "abcd"
]
lengths = torch.randint(4, (4 * 3,))
batch = torchrec.KeyedJaggedTensor(list("abcd"), torch.randint(10, (lengths.sum(),)), None, lengths)
model = torch.nn.ModuleDict({"sparse": torchrec.EmbeddingBagCollection(configs)})
types = {"b": torch.quint4x2, "c": torch.quint2x4, "d": torch.float16}
split = copy.deepcopy(model)
quant_prep_enable_quant_state_dict_split_scale_bias(split["sparse"])
for name, module in [
    ("float", model),
    ("fused", quantize_embeddings(model, torch.qint8, False, per_table_weight_dtype=types)),
    ("split", quantize_embeddings(split, torch.qint8, False, per_table_weight_dtype=types)),
]:
    state = {key: getattr(t, "elem", t).contiguous() for key, t in module.state_dict().items()}
    pooled = module["sparse"](batch)  # whose columns a quantized module groups by pooling
    state |= {"ids": batch.values(), "lengths": lengths}
    state["pooled"] = torch.cat([pooled[key] for key in "abcd"], 1)
    save_file(state, FILES / f"torchrec_{name}.safetensors")
