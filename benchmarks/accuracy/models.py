"""The scoreboard's models, with random weights: the zoo's, made shallow, and some of timm's and diffusers'.

A builder takes a setting. It returns the model, and a function from a batch size and a scale to the
model's keyword inputs.
"""

import functools
import importlib
import importlib.util
import sys
from unittest import mock

import torch
import zoo

_TORCHVISION = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")


@functools.cache
def _import_timm():
    """timm imports torchvision for its data loaders, which these models never use."""
    absent = [] if importlib.util.find_spec("torchvision") else [f"torchvision{end}" for end in _TORCHVISION]
    frozen_norm = type("FrozenBatchNorm2d", (torch.nn.Module,), {})
    sys.modules.update({name: mock.MagicMock(FrozenBatchNorm2d=frozen_norm) for name in absent})
    try:
        return importlib.import_module("timm")
    finally:
        for name in absent:
            del sys.modules[name]


def _from_zoo(name, setting):
    depth = 2 if setting.backend == "eager" else 1  # To a compiler, a second layer is only more of the same.
    config = _class(name).config_class()
    depths = {key: depth for key in zoo.NARROW if key.endswith("_layers") and hasattr(config, key)}
    model, _ = zoo.build(name, zoo.MODELS[name] | depths, setting.trains)
    return model, lambda batch, scale: zoo.make_inputs(name, setting.trains, batch, 16 * scale)


def _from_timm(name, options, setting):
    model = _import_timm().create_model(name, num_classes=10, drop_path_rate=0.1, **options)
    fixed = options.get("img_size")
    return model, lambda batch, scale: {"x": torch.randn(batch, 3, *[fixed or 32 * scale] * 2)}


def _from_diffusers(name, options, make_inputs, setting):
    return _class(name)(**options), make_inputs


def _class(name):
    return getattr(importlib.import_module("transformers" if name in zoo.MODELS else "diffusers"), name)


def _images(batch, scale):
    return {"sample": torch.randn(batch, 4, 4 * scale, 4 * scale)}


def _noisy_images(batch, scale):
    return _images(batch, scale) | {"timestep": torch.randint(1000, (batch,))}


def _prompted_images(batch, scale):
    return _noisy_images(batch, scale) | {"encoder_hidden_states": torch.randn(batch, scale + 2, 16)}


def _labelled_patches(batch, scale):
    steps, labels = torch.randint(10, (2, batch))
    return {"hidden_states": torch.randn(batch, 4, 8, 8), "timestep": steps, "class_labels": labels}


_TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},
    "vit_tiny_patch16_224": {"img_size": 64, "depth": 2},
    "swin_tiny_patch4_window7_224": {"img_size": 56, "embed_dim": 24, "depths": (2, 1), "num_heads": (3, 6)},
}
_BLOCKS = {"in_channels": 4, "out_channels": 4, "block_out_channels": (8, 16), "norm_num_groups": 4}
_DIFFUSERS = {
    "UNet2DModel": (
        _BLOCKS
        | {
            "layers_per_block": 1,
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        },
        _noisy_images,
    ),
    "UNet2DConditionModel": (
        _BLOCKS
        | {
            "layers_per_block": 1,
            "down_block_types": ("DownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "UpBlock2D"),
            "cross_attention_dim": 16,
            "attention_head_dim": 2,
        },
        _prompted_images,
    ),
    "AutoencoderKL": (
        _BLOCKS
        | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2},
        _images,
    ),
    "DiTTransformer2DModel": (
        {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 2, "sample_size": 8},
        _labelled_patches,
    ),
}

BUILDERS = {
    **{name: functools.partial(_from_zoo, name) for name in zoo.MODELS},
    **{f"timm/{name}": functools.partial(_from_timm, name, options) for name, options in _TIMM.items()},
    **{f"diffusers/{name}": functools.partial(_from_diffusers, name, *e) for name, e in _DIFFUSERS.items()},
}


def smallest(setting):
    """Compiling this imports a backend, so that each forked process need not."""
    return torch.nn.Linear(2, 2), lambda batch, scale: {"input": torch.ones(batch, 2)}


def import_code_of(model):
    """So that each forked process need not."""
    library, _, name = model.rpartition("/")
    _import_timm() if library == "timm" else _class(name)
