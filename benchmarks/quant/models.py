"""Pretrained models, end to end. Each rival gets its own way to int8, with per-channel weights."""

import copy
import functools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import skimage.data
import torch
import torch.nn.functional as F
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from operators import session
from timing import FLOAT, ORT, OURS, TORCH, Calls, Row
from torch import Tensor, nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx

import graphlift
import graphlift_quant as gq

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"

# Written for this benchmark: praise, scorn and mixed verdicts, since errors are largest near the boundary.
REVIEWS = [
    "A warm, funny film that earns every one of its tears, and the two leads have never been better.",
    "Two hours of noise in search of a plot, with dialogue that even the actors seem ashamed of.",
    "The first half drags, but the ending is clever enough that I nearly forgave the wait for it.",
    "It looks beautiful and means nothing, like an advertisement for a perfume that nobody sells.",
    "I expected very little from a fourth sequel, and I walked out of the cinema grinning like a child.",
    "The score is lovely; the rest is a competent, forgettable retelling of a far stranger book.",
    "Neither as bad as its trailer nor as good as its cast, it passes an evening without complaint.",
    "The director trusts silence more than speeches, and the result is quietly devastating to watch.",
    "Every joke arrives a beat late and then stays around to explain why it should have been funny.",
    "The story follows a family of beekeepers through one dry summer in the hills above the town.",
    "A mess, certainly, but such a generous and inventive mess that tidier films look timid beside it.",
    "By the third false ending I had stopped caring who lived, and had started looking for my coat.",
    "The documentary asks good questions, though it seems oddly afraid of hearing any of the answers.",
    "Her performance alone is worth the ticket, which is lucky, because nothing else in it is.",
    "Tense, lean and smart, this is the rare thriller that plays fair and still surprises you.",
    "Children may enjoy the talking otter; their parents will be counting the tiles on the ceiling.",
]
# Photographs that ship inside scikit-image. None that calibrates is also judged.
CALIBRATION_PHOTOS = ("astronaut", "rocket", "immunohistochemistry", "brick", "coins")
JUDGED_PHOTOS = ("chelsea", "coffee", "camera", "clock", "grass")


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def _export(model: nn.Module, example: Tensor, path: Path) -> None:
    torch.onnx.export(
        Logits(model).eval(), (example,), path, input_names=["x"], dynamo=False, opset_version=17
    )


def _rivals(floats: nn.Module, ours: nn.Module, torch_int8: Callable, onnx: bytes, threads: int) -> dict:
    """Functions from an input to its logits."""
    run = session(onnx, threads).run
    return {
        OURS: lambda x: ours(x).logits,
        TORCH: torch_int8,
        ORT: lambda x: torch.from_numpy(run(None, {"x": x.numpy()})[0]),
        FLOAT: lambda x: floats(x).logits,
    }


@functools.cache
def _distilbert(tokens: int) -> tuple[list[Tensor], Callable[[int], dict]]:
    load = partial(transformers.AutoModelForSequenceClassification.from_pretrained, DISTILBERT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    texts = [" ".join(REVIEWS[first:] + REVIEWS[:first]) for first in range(len(REVIEWS))]
    inputs = tokenizer(texts, truncation=True, max_length=tokens, return_tensors="pt").input_ids.split(1)
    model = load().eval()
    with tempfile.TemporaryDirectory() as folder:
        floats, codes = Path(folder, "floats.onnx"), Path(folder, "codes.onnx")
        _export(load(attn_implementation="eager"), inputs[0], floats)
        optimizer.optimize_model(str(floats), "bert", opt_level=0).save_model_to_file(str(floats))
        quantization.quantize_dynamic(
            floats, codes, ["MatMul", "Attention"], per_channel=True, extra_options={"DefaultTensorType": 1}
        )
        onnx = codes.read_bytes()
    torch_int8 = ao.quantize_dynamic(Logits(model), {nn.Linear: ao.per_channel_dynamic_qconfig})
    ours = graphlift.compile(model, backend="int8", dynamic=False)
    return list(inputs), partial(_rivals, model, ours, torch_int8, onnx)


def _photos(names: tuple[str, ...]) -> list[Tensor]:
    """Each whole and as a mirrored close-up, normalised as for ImageNet."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    views = []
    for name in names:
        pixels = torch.from_numpy(getattr(skimage.data, name)()) / 255
        image = (pixels.movedim(-1, 0) if pixels.dim() == 3 else pixels.expand(3, -1, -1))[None]
        whole, large = (F.interpolate(image, side, mode="bilinear", antialias=True) for side in (224, 320))
        views += [whole, large[..., 48:272, 48:272].flip(-1)]
    return [((view - mean) / deviation).contiguous() for view in views]


class _Feed(quantization.CalibrationDataReader):
    def __init__(self, images: list[Tensor]) -> None:
        self.feeds = ({"x": image.numpy()} for image in images)

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


@functools.cache
def _resnet() -> tuple[list[Tensor], Callable[[int], dict]]:
    model = transformers.AutoModelForImageClassification.from_pretrained(RESNET).eval()
    calibration = _photos(CALIBRATION_PHOTOS)
    with tempfile.TemporaryDirectory() as folder:
        floats, codes = Path(folder, "floats.onnx"), Path(folder, "codes.onnx")
        _export(model, calibration[0], floats)
        quantization.quantize_static(
            floats,
            codes,
            _Feed(calibration),
            quantization.QuantFormat.QOperator,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        onnx = codes.read_bytes()

    # The same layers without the argument checks, which fx cannot trace.
    body = model.resnet
    layers = body.embedder.embedder, body.embedder.pooler, *body.encoder.stages, body.pooler, model.classifier
    plain = copy.deepcopy(nn.Sequential(*layers)).eval()
    observed = quantize_fx.prepare_fx(plain, ao.get_default_qconfig_mapping("x86"), (calibration[0],))
    observed(torch.cat(calibration))
    ours = graphlift.compile(model, backend=gq.backend(calibration))
    return _photos(JUDGED_PHOTOS), partial(_rivals, model, ours, quantize_fx.convert_fx(observed), onnx)


def _calls(prepare: Callable[[], tuple], threads: int) -> Calls:
    inputs, rivals = prepare()
    return {name: partial(rival, inputs[0]) for name, rival in rivals(threads).items()}


class Judge(NamedTuple):
    title: str
    goal: str
    measure: Callable[[Tensor, Tensor], Tensor]  # of logits, against fp32's
    met: Callable[[float], bool]


_ERROR = Judge("mean logit error", "under 0.1", F.l1_loss, lambda error: error < 0.1)
_COSINE = Judge(
    "least cosine similarity",
    "above 0.98",
    lambda found, exact: F.cosine_similarity(found, exact).min(),
    lambda cosine: cosine > 0.98,
)


def _accuracy(prepare: Callable[[], tuple], judge: Judge) -> tuple[Judge, dict[str, float]]:
    inputs, rivals = prepare()
    logits = {name: torch.cat([rival(x) for x in inputs]) for name, rival in rivals(1).items()}
    exact = logits.pop(FLOAT)
    return judge, {name: float(judge.measure(found, exact)) for name, found in logits.items()}


_MODELS = {
    "distilbert, 16 tokens": (partial(_distilbert, 16), _ERROR),
    "distilbert, 128 tokens": (partial(_distilbert, 128), _ERROR),
    "resnet-50": (_resnet, _COSINE),
}
ROWS = [Row(name, name, partial(_calls, prepare), seconds=12) for name, (prepare, _) in _MODELS.items()]
ACCURACY = {name: partial(_accuracy, *model) for name, model in _MODELS.items()}
