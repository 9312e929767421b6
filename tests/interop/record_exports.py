"""The C structs that pyarrow and PyTorch export, field by field, and xxhash's values."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_void_p
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import xxhash
from safetensors.numpy import save_file

recorded = {}


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def unwrap(capsule, name):
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = c_void_p, [ctypes.py_object, c_char_p]
    return get(capsule, name)


Pointers = POINTER(c_void_p)
Schema = struct(
    **{"format": c_char_p, "name": c_char_p, "metadata": c_void_p, "flags": c_int64},
    **{"n_children": c_int64, "children": Pointers, "dictionary": c_void_p},
)
Array = struct(
    **dict.fromkeys(["length", "null_count", "offset", "n_buffers", "n_children"], c_int64),
    **{"buffers": Pointers, "children": Pointers},
)


def put_node(path, schema_at, array_at, sizes):
    schema, array = Schema.from_address(schema_at), Array.from_address(array_at)
    recorded[f"{path}.format"] = np.frombuffer(schema.format, "u1")
    recorded[f"{path}.name"] = np.frombuffer(schema.name or b"", "u1")
    counts = [getattr(array, name) for name, _ in Array._fields_[:5]]
    recorded[f"{path}.counts"] = np.array([*counts, bool(schema.dictionary)])
    for i, address in enumerate(array.buffers[: array.n_buffers]):
        if address:
            contents = ctypes.string_at(address, sizes.get(address, 0))
            recorded[f"{path}.buffer{i}"] = np.frombuffer(contents, "u1")
    for i in range(array.n_children):
        put_node(f"{path}.{i}", schema.children[i], array.children[i], sizes)


def put_arrow(name, array):
    schema, data = array.__arrow_c_array__()
    columns = array.columns if isinstance(array, pa.RecordBatch) else [array]
    sizes = {b.address: b.size for column in columns for b in column.buffers() if b is not None}
    put_node(f"arrow.{name}", unwrap(schema, b"arrow_schema"), unwrap(data, b"arrow_array"), sizes)


BAGS = [[1, 2], None, [], [3], [4, 5, 6], None, [7], [8], [9], None, [10]]
plain = pa.array(BAGS, pa.list_(pa.int64()))
covering = pa.ListArray.from_arrays(
    [0, 2, 4, 5], [1, 2, 3, 4, 5], mask=pa.array([0, 1, 0], "uint8").cast("bool")
)
for name, array in {
    "list": plain,
    "large_list": pa.array(BAGS, pa.large_list(pa.int64())),
    "slice": plain[3:10],
    "no_rows": plain[4:4],
    "all_null": pa.array([None, None], pa.list_(pa.int64())),
    "sliced_child": pa.ListArray.from_arrays([0, 1, 3], pa.array([9, 9, 1, 2, 3])[2:]),
    "covering_null": covering,
    "narrow": pa.array([[-1, 2], None, [300]], pa.list_(pa.int16())),
    "unsigned": pa.array([[2**64 - 1]], pa.list_(pa.uint64())),
    "floats": pa.array([[0.5], [1.5, 2]], pa.list_(pa.float64())),
    "fixed": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2))[1:],
    "scalars": pa.array([5, 6, None, 7])[1:],
    "strings": pa.array(["x", "ab", None, "é"])[1:],
    "null_inside": pa.array([[1], [2, None]]),
    "nested": pa.array([[[1]]]),
    "dictionary": pa.array([1, 1]).dictionary_encode(),
    "batch": pa.record_batch({"item": plain[:4], "price": [0.5] * 4, "user": [1, 2, None, 4]})[1:],
}.items():
    put_arrow(name, array)

Tensor = struct(
    **{"data": c_void_p, "device": c_int32, "device_id": c_int32, "ndim": c_int32},
    **{"code": c_uint8, "bits": c_uint8, "lanes": c_uint16},
    **{"shape": POINTER(c_int64), "strides": POINTER(c_int64), "byte_offset": c_int64},
)
grid = torch.arange(12.0).view(3, 4)
for name, tensor in {
    "matrix": grid,
    "block": grid[1:, 1:3],
    "column": grid[:, 1],
    "transposed": grid.T,
    "broadcast": grid[0].expand(2, 4),
    "one_row": grid[:, :1].T[:, :1],
    "empty": grid[:0],
    "cube": grid.view(2, 2, 3),
    "ids": torch.arange(5)[2:],
    "fp16": grid.half(),
    "bf16": grid.bfloat16(),
    "bool": grid > 10,
}.items():
    capsule, storage = torch.utils.dlpack.to_dlpack(tensor), tensor.untyped_storage()
    t = Tensor.from_address(unwrap(capsule, b"dltensor"))
    start = t.data - storage.data_ptr() if t.data else -1
    fields = [start, t.device, t.device_id, t.ndim, t.code, t.bits, t.lanes, t.byte_offset]
    recorded[f"dlpack.{name}"] = np.array([*fields, *t.shape[: t.ndim], *t.strides[: t.ndim]])
    recorded[f"dlpack.{name}.storage"] = np.array(storage.tolist(), "u1")

ROWS, SEED = 2**63 - 25, 2**63 + 12345
text = bytes(range(150, 250))
ids = np.array([0, 1, -1, 2**63 - 1, -(2**63), 123456789])
recorded["hash.text"], recorded["hash.ids"] = np.frombuffer(text, "u1"), ids
recorded["hash.prefixes"] = np.array(
    [xxhash.xxh64_intdigest(text[:n], SEED) % ROWS for n in range(101)]
)
recorded["hash.rows"] = np.array([xxhash.xxh64_intdigest(id.tobytes()) % ROWS for id in ids])
save_file(recorded, Path(__file__).with_name("files") / "exports.safetensors")
