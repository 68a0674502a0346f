"""Gives up a model's float weights, and keeps such a model in a safetensors file."""

from __future__ import annotations

import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from graphlift_quant import matrices
from graphlift_quant.frozen import FrozenWeight
from graphlift_quant.qparams import FLOAT_DTYPES
from graphlift_quant.rotated import layout, memory
from graphlift_quant.weight import MAX_DEPTH

_FORMAT, _VERSION = "graphlift-int8", "1"
Place = tuple[dict[str, Any], str]
"""One of a module's tables of tensors, and a key."""


def _tensors(model: nn.Module) -> Iterator[tuple[str, Place, Tensor]]:
    for prefix, module in model.named_modules(remove_duplicate=False):
        for table in (module._parameters, module._buffers):
            for key, tensor in table.items():
                if tensor is not None:
                    yield f"{prefix}.{key}" if prefix else key, (table, key), tensor


def _is_transposed(module: nn.Module) -> bool | None:
    """How the module multiplies by its `weight`; None if it is not known to. A bad guess is only slow."""
    if isinstance(module, nn.Linear):
        return False
    return True if "addmm" in getattr(getattr(module.forward, "__code__", None), "co_names", ()) else None


def freeze(model: nn.Module) -> None:
    """Replace the float weights of the model's linear layers, and of embeddings tied to them, by int8 ones.

    The floats are gone for good, unless something else refers to them. The model must be on the CPU. It then
    serves only for inference, compiled or not, and none of its parameters requires a gradient.
    """
    chosen: dict[Tensor, bool] = {}
    for name, module in model.named_modules():
        weight, is_transposed = module._parameters.get("weight"), _is_transposed(module)
        if type(weight) is nn.Parameter and is_transposed is not None and weight.dim() == 2:
            if not weight.is_cpu:
                raise ValueError(
                    f"only weights on the CPU can be frozen, and {name}.weight is on {weight.device}"
                )
            if (
                weight.dtype in FLOAT_DTYPES
                and weight.numel()
                and weight.shape[not is_transposed] <= MAX_DEPTH
            ):
                chosen.setdefault(weight, is_transposed)
    packed = matrices.pack([weight.t() if flips else weight for weight, flips in chosen.items()])
    frozen = {
        id(weight): FrozenWeight(codes, weight.shape, weight.dtype, flips)
        for (weight, flips), codes in zip(chosen.items(), packed, strict=True)
    }
    for _, (table, key), tensor in list(_tensors(model)):
        table[key] = frozen.get(id(tensor), tensor)
    model.requires_grad_(False)


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data)


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write all the parameters and buffers of a frozen model to a safetensors file."""
    tensors: dict[str, Tensor] = {}
    entries: dict[str, dict[str, Any]] = {}
    first_names: dict[int, str] = {}
    for name, _, tensor in _tensors(model):
        if first_names.setdefault(id(tensor), name) != name:
            entries[name] = {"same_as": first_names[id(tensor)]}
            continue
        entries[name] = {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
        if isinstance(tensor, FrozenWeight):
            entries[name]["transposed"], tensors[name] = tensor.is_transposed, tensor.packed.data
        else:
            tensors[name] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        entries[name]["crc32"] = _checksum(tensors[name])
    if not any("transposed" in each for each in entries.values()):
        raise ValueError("the model has no frozen weight; call graphlift_quant.freeze first")
    text = json.dumps(entries)
    metadata = {
        "format": _FORMAT,
        "version": _VERSION,
        "entries": text,
        "crc32": str(zlib.crc32(text.encode())),
    }
    with tempfile.TemporaryDirectory(
        dir=Path(path).parent
    ) as folder:  # A failure leaves an older file whole.
        safetensors.torch.save_file(tensors, Path(folder, "new"), metadata)
        os.replace(Path(folder, "new"), path)


def load(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Give a model the tensors that `save` wrote. Build it on the meta device, and no float weight is made.

    A file that is damaged, foreign or of another model raises `ValueError`, and leaves the model as it was.
    """
    places = list(_tensors(model))
    try:
        with safetensors.safe_open(path, "pt") as file:
            entries = _entries(file.metadata() or {}, path)
            _require_fitting(entries, {name: tensor for name, _, tensor in places}, path)
            loaded = _read(file, entries, path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or no safetensors file: {error}") from None
    parameters: dict[str, Tensor] = {}
    for name, (table, key), old in places:
        first = entries[name].get("same_as", name)
        new = loaded[first]
        if isinstance(old, nn.Parameter) and not isinstance(new, nn.Parameter):
            new = parameters.setdefault(first, nn.Parameter(new, requires_grad=False))
        table[key] = new


def _entries(metadata: dict[str, str], path: object) -> dict[str, dict[str, Any]]:
    if metadata.get("format") != _FORMAT:
        raise ValueError(f"{path} was not written by graphlift_quant.save")
    if metadata.get("version") != _VERSION:
        raise ValueError(f"{path} has version {metadata.get('version')} of the format; this reads {_VERSION}")
    text = metadata.get("entries", "")
    if metadata.get("crc32") != str(zlib.crc32(text.encode())):
        raise ValueError(f"{path} is damaged: its list of tensors has changed")
    return json.loads(text)  # type: ignore[no-any-return]


def _require_fitting(entries: dict[str, dict[str, Any]], tensors: dict[str, Tensor], path: object) -> None:
    for name in sorted(entries.keys() ^ tensors.keys()):
        raise ValueError(
            f"{path} is of another model: only the {'file' if name in entries else 'model'} has {name}"
        )
    for name, tensor in tensors.items():
        shape = entries[entries[name].get("same_as", name)]["shape"]
        if shape != list(tensor.shape):
            raise ValueError(f"{path} is of another model: its {name} is {shape}, not {list(tensor.shape)}")


def _read(file: Any, entries: dict[str, dict[str, Any]], path: object) -> dict[str, Tensor]:
    frozen = {name: each for name, each in entries.items() if "transposed" in each}
    sizes = [
        layout.packed_bytes(*each["shape"][:: -1 if each["transposed"] else 1]) for each in frozen.values()
    ]
    rooms, loaded = dict(zip(frozen, memory.allocate(sizes), strict=True)), {}
    for name, entry in entries.items():
        if "same_as" in entry:
            continue
        tensor, dtype = file.get_tensor(name), getattr(torch, entry["dtype"])
        form = (torch.uint8, list(rooms[name].shape)) if name in rooms else (dtype, entry["shape"])
        if (tensor.dtype, list(tensor.shape)) != form or _checksum(tensor) != entry["crc32"]:
            raise ValueError(f"{path} is damaged: {name} has changed")
        if name in rooms:
            loaded[name] = FrozenWeight(rooms[name].copy_(tensor), entry["shape"], dtype, entry["transposed"])
        else:
            loaded[name] = tensor.clone()
    return loaded
