"""What a program has told `torch.compile` to do everywhere. Reading it imports nothing of Dynamo."""

import os

_VARIABLES = ("GRAPHLIFT_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")


def is_turned_off() -> bool:
    return any(os.environ.get(name) == "1" for name in _VARIABLES)
