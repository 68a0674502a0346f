"""Compile real models, compare them with eager, and check each status and count against expected/."""

import argparse
import itertools
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parent))

import measuring  # noqa: E402
import models  # noqa: E402
import peers  # noqa: E402
import torch  # noqa: E402
from scores import Score, Setting, judge  # noqa: E402

CHOICES = {
    "backend": ("eager", "aot_eager", "inductor"),
    "shapes": ("static", "dynamic"),
    "mode": ("inference", "training"),
}
# Where compiling takes long, a few models stand for the others.
FEW = ("BertForMaskedLM", "LlamaForCausalLM")
MORE = ("BartForConditionalGeneration", "GPT2LMHeadModel", "T5ForConditionalGeneration", "OPTForCausalLM")
SMALLER_SETS = {
    ("aot_eager", "dynamic"): (*FEW, *MORE, "ViTForImageClassification", "timm/test_resnet"),
    ("inductor", "static"): (*FEW, "timm/test_resnet"),
    ("inductor", "dynamic"): FEW,
}
QUICK = {
    ("eager", "static", "inference"): ("BigBirdForMaskedLM", "diffusers/UNet2DConditionModel"),
    ("eager", "static", "training"): (
        "LongformerForMaskedLM",
        "M2M100ForConditionalGeneration",
        "timm/swin_tiny_patch4_window7_224",
    ),
    ("eager", "dynamic", "inference"): ("T5ForConditionalGeneration",),
    ("eager", "dynamic", "training"): ("BartForConditionalGeneration",),
    ("aot_eager", "static", "training"): ("BartForCausalLM", "timm/test_resnet"),
    ("aot_eager", "dynamic", "inference"): ("LlamaForCausalLM",),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the slice that CI runs")
    parser.add_argument("--update", action="store_true", help="write what is measured to expected/")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    for name, choices in CHOICES.items():
        parser.add_argument(f"--{name}", choices=choices, nargs="+", default=choices)
    parser.add_argument("-k", default="", help="only models whose name has one of these, comma-separated")
    parser.add_argument("--jobs", type=int, default=2, help="how many models to measure at once")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.device == "cuda" and not torch.cuda.device_count():
        parser.error("--device cuda needs a GPU, and torch finds none")
    jobs = list(chosen_jobs(arguments))
    if not jobs:
        parser.error("no model fits these options")
    return arguments, jobs


def chosen_jobs(arguments):
    for choice in itertools.product(arguments.backend, arguments.shapes, arguments.mode):
        setting = Setting(arguments.device, *choice)
        everything = SMALLER_SETS.get(choice[:2], models.BUILDERS)
        for model in QUICK.get(choice, ()) if arguments.quick else everything:
            if any(part in model for part in arguments.k.split(",")):
                yield setting, model


def main():
    arguments, jobs = parse_arguments()
    peers.warm_up()
    for setting in {setting for setting, _ in jobs if setting.device == "cpu"}:  # CUDA cannot be forked.
        measuring.measure(models.smallest, setting)
    for _, model in jobs:
        models.import_code_of(model)

    def measure(jobs):
        calls = [(measuring.measure, models.BUILDERS[model], setting) for setting, model in jobs]
        for result in peers.in_children(calls, at_once=arguments.jobs):
            yield result or (Score("fail_to_run"), "the process died")

    return judge(jobs, measure, HERE / "expected", update=arguments.update)


if __name__ == "__main__":
    sys.exit(main())
