"""An operator's schema, from its function's annotations."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import torch
from torch import Tensor

Written = Annotated[Tensor, "the operator writes to it"]

NAMES: dict[object, str] = {
    Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    torch.types.Number: "Scalar",
    torch.device: "Device",
    list[list[int]]: "int[][]",
    None: "()",
}


def type_name(annotation: Any, alias: str = "") -> str:
    if annotation == Written:
        return f"Tensor({alias}!)"
    if annotation in NAMES:
        return NAMES[annotation]
    parts = get_args(annotation)
    if get_origin(annotation) is tuple:
        return f"({', '.join(map(type_name, parts))})"
    return type_name(parts[0], alias) + ("[]" if get_origin(annotation) is list else "?")


def schema_of(function: Callable[..., Any], skipped: int = 0) -> str:
    signature = inspect.signature(function)
    arguments = [
        f"{type_name(parameter.annotation, chr(ord('a') + place))} {parameter.name}"
        + ("" if parameter.default is parameter.empty else f"={parameter.default}")
        for place, parameter in enumerate(list(signature.parameters.values())[skipped:])
    ]
    results = type_name(signature.return_annotation).replace("SymInt", "int")
    return f"{function.__name__}({', '.join(arguments)}) -> {results}"
