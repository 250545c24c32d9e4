"""The command line of `lamella-train`."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from lamella_train.cli import (
    CPU_COUNT,
    make_number_parser,
    parse_count,
    parse_fraction,
    parse_positive,
)
from lamella_train.detector.loss import DISTILLED, SETUPS
from lamella_train.layers import SMALL
from lamella_train.segmenter.loss import LOSSES
from lamella_train.segmenter.network import ARCHITECTURES
from lamella_train.segmenter.paper_networks import PAPER_NETWORKS
from lamella_train.segmenter.resnet import IMAGENET, RESNET
from lamella_train.segmenter.strategies import STRATEGIES
from lamella_train.weights import SCRATCH, load_weights, read_parent_card

MAX_CLASS_COUNT = 64  # the limit of a model card
DEFAULT_CLASS = "nucleus"
DEFAULT_STEPS, DISTILLED_STEPS = 2000, 300
DEFAULT_BATCH_SIZES = {"detector": 16, "segmenter": 12}
DISTILLED_BATCH_SIZE = 8
DEFAULT_MPP = {"detector": 0.4, "segmenter": 8.0}
DEFAULT_PARENTS = {"detector": "nuclei", "segmenter": "artefacts"}

# Options that may differ when a run is resumed.
MUTABLE_OPTIONS = frozenset(
    {"output_directory", "name", "description", "credit", "licence", "notes", "device", "threads"}
    | {"calibrate_on", "annotated_fraction", "false_area", "threshold"}
)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lamella-train",
        description="Trains a model on dataset directories, and writes its ONNX files and card. "
        "Run the same command again to resume.",
        epilog="`lamella-train shipped` trains the shipped detectors. "
        "`lamella-train study --help` lists the studies, which compare training methods.",
    )
    subparsers = parser.add_subparsers(dest="recipe", required=True)
    detector = subparsers.add_parser("detector", help="detects and classifies cells")
    _add_common_arguments(detector, "detector")
    _add_detector_arguments(detector)
    segmenter = subparsers.add_parser("segmenter", help="segments regions, such as artefacts")
    _add_common_arguments(segmenter, "segmenter")
    _add_segmenter_arguments(segmenter)

    options = parser.parse_args(arguments)
    _resolve_parent_and_network(options)
    if options.parent == IMAGENET and (options.recipe, options.network) != ("segmenter", RESNET):
        parser.error(
            f"--from {IMAGENET} requires a segmenter with --network {RESNET}, "
            f"got a {options.recipe} with --network {options.network}"
        )
    is_paper_network = options.network in PAPER_NETWORKS
    options.learning_rate = options.learning_rate or (1e-4 if is_paper_network else 1e-3)
    options.name = options.name or options.output_directory.resolve().name
    if not re.fullmatch(r"\w[\w-]*", options.name):
        parser.error(f"--name must consist of letters, digits, - and _, got '{options.name}'")
    if options.recipe == "detector":
        options.mpp = options.mpp or read_parent_card(options.parent).get("mpp")
        if options.calibrate_on or (options.annotated_fraction or 1) < 1:
            options.setup = options.setup or "generated"
        elif options.annotated_fraction or options.parent == SCRATCH:
            options.setup = options.setup or "tuned"
    options.mpp = options.mpp or DEFAULT_MPP[options.recipe]
    # A detector's `setup` and `classes` may remain None until its labels are read.
    if options.recipe == "segmenter" or options.setup:
        resolve_schedule(options)
    if options.recipe == "segmenter":
        if len(options.classes) == 1:
            options.mask_class = options.mask_class or options.classes[0]
        for flag, names in (("--per-object", options.per_object), ("--gaps", options.gaps)):
            if unknown := [name for name in names or () if name not in options.classes]:
                parser.error(f"{flag} {unknown[0]} is not one of --classes {options.classes}")
    options.weights = options.weights or [1.0] * len(options.dataset_directories)
    if len(options.weights) != len(options.dataset_directories):
        parser.error(
            f"--weights has {len(options.weights)} values, "
            f"expected one for each of the {len(options.dataset_directories)} datasets"
        )
    if options.classes and not len(set(options.classes)) == len(options.classes) <= MAX_CLASS_COUNT:
        parser.error(
            f"--classes takes up to {MAX_CLASS_COUNT} distinct names, got {options.classes}"
        )
    return options


def resolve_schedule(options: argparse.Namespace) -> None:
    """Sets the defaults of `steps` and `batch_size`, which depend on a detector's `setup`."""
    steps, batch_size = DEFAULT_STEPS, DEFAULT_BATCH_SIZES[options.recipe]
    if options.recipe == "detector" and options.setup == DISTILLED:
        steps, batch_size = DISTILLED_STEPS, DISTILLED_BATCH_SIZE
    options.steps, options.batch_size = options.steps or steps, options.batch_size or batch_size


def _resolve_parent_and_network(options: argparse.Namespace) -> None:
    """Derives the default of `--from` from `--network`, and vice versa."""
    if not options.parent:
        default_parent = DEFAULT_PARENTS[options.recipe]
        is_compatible = (
            not options.network or options.network == load_weights(default_parent).architecture
        )
        options.parent = default_parent if is_compatible else SCRATCH
    if not options.network:
        default_networks = {SCRATCH: SMALL, IMAGENET: RESNET}
        options.network = (
            default_networks.get(options.parent) or load_weights(options.parent).architecture
        )


def _add_common_arguments(parser: argparse.ArgumentParser, recipe: str) -> None:
    add = parser.add_argument
    add(
        "dataset_directories",
        nargs="+",
        type=Path,
        metavar="DATASET",
        help="dataset directories; thresholds are calibrated on the first",
    )
    add(
        "--out",
        dest="output_directory",
        required=True,
        type=Path,
        metavar="DIR",
        help="output directory for the model and its checkpoints",
    )
    add("--weights", nargs="+", type=parse_positive, help="sampling weight of each dataset [equal]")
    add(
        "--mpp",
        type=_parse_mpp,
        help="the model's µm per pixel [detector: that of --from, or 0.4; segmenter: 8]",
    )

    add = parser.add_argument_group("training").add_argument
    add(
        "--from",
        dest="parent",
        metavar="MODEL",
        help="a shipped model's name, a run's NAME.pt, scratch or, for a segmenter, imagenet "
        "[the shipped model, if its architecture matches --network]",
    )
    add(
        "--steps",
        type=parse_count,
        help=f"gradient steps [{DEFAULT_STEPS}; {DISTILLED_STEPS} with --setup distilled]",
    )
    add(
        "--batch-size",
        type=parse_count,
        help=f"crops per step [{DEFAULT_BATCH_SIZES[recipe]}; "
        f"{DISTILLED_BATCH_SIZE} with --setup distilled]",
    )
    add(
        "--learning-rate",
        type=parse_positive,
        help="peak learning rate [0.001; 0.0001 for shortres, pan and unet]",
    )
    add("--synthesise", action="store_true", help="add synthetic examples; see docs/training.md")
    add(
        "--validation-share",
        dest="validation_fraction",
        metavar="FRACTION",
        type=parse_fraction,
        default=0.12,
        help="fraction of each dataset's groups held out for calibration [%(default)s]",
    )
    add("--seed", type=_parse_seed, default=0, help="random seed [%(default)s]")
    add(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="PyTorch device [%(default)s]",
    )
    add("--threads", type=parse_count, default=CPU_COUNT, help="CPU threads [all cores]")

    add = parser.add_argument_group("card").add_argument
    add("--name", help="the model's name [the name of DIR]")
    add("--description", default="For research, not diagnosis.", help="[%(default)s]")
    add("--credit", action="append", help="a dataset and its licence; repeatable [directory names]")
    add("--licence", help="the model's licence [that of the --from model]")
    add("--notes", help="free text for the card")


def _add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(network=None)
    add = parser.add_argument_group("labels").add_argument
    add(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="with one name, every object is of that class "
        "[nucleus; for points and with --setup distilled, the labels' classes]",
    )
    add(
        "--merge-class",
        action="append",
        type=_parse_class_mapping,
        default=[],
        metavar="FROM=TO",
        help="relabel class FROM as TO; repeatable",
    )
    add(
        "--setup",
        choices=SETUPS,
        help="loss configuration [distilled for points or a few labels, "
        "generated with a sparse-label option, else tuned]",
    )
    add = parser.add_argument_group("sparse labels").add_mutually_exclusive_group().add_argument
    add(
        "--calibrate-on",
        type=Path,
        metavar="DATASET",
        help="calibrate the threshold on the `train` rows of this fully annotated dataset",
    )
    add(
        "--annotated-share",
        dest="annotated_fraction",
        type=parse_fraction,
        metavar="FRACTION",
        help="calibrate the threshold from the annotated fraction of the first dataset's cells",
    )


def _add_segmenter_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("labels").add_argument
    add(
        "--classes",
        nargs="+",
        required=True,
        metavar="NAME",
        help="classes to segment; all others are background",
    )
    add("--mask-class", metavar="NAME", help="the class of the non-zero pixels of .mask.png files")
    add("--mask-ignore", type=int, metavar="VALUE", help="mask value to exclude from the loss")
    add(
        "--clean-fields",
        nargs="+",
        type=Path,
        default=[],
        metavar="DATASET",
        help="datasets of small images that contain only background",
    )

    add = parser.add_argument_group("method").add_argument
    add("--network", choices=ARCHITECTURES, help="[that of --from; small from scratch]")
    add(
        "--strategy",
        choices=STRATEGIES,
        default="generated",
        help="training strategy [%(default)s]",
    )
    add(
        "--generated-share",
        dest="generated_fraction",
        type=parse_fraction,
        default=0.5,
        metavar="P",
        help="probability that an unlabelled crop is pseudo-labelled [%(default)s]",
    )
    add("--loss", choices=LOSSES, default="tolerant", help="loss function [%(default)s]")
    add(
        "--per-object",
        nargs="+",
        metavar="NAME",
        help="classes whose loss is weighted by inverse object area",
    )
    add(
        "--gaps",
        nargs="+",
        metavar="NAME",
        help="classes of gaps in tissue, whose false positives are weighted by gap width",
    )

    thresholds = parser.add_argument_group("thresholds")
    thresholds.add_argument(
        "--cross-validate",
        type=_parse_fold_count,
        metavar="K",
        help="calibrate by K-fold cross-validation on the first dataset; trains K more networks",
    )
    add = thresholds.add_mutually_exclusive_group().add_argument
    add(
        "--false-area",
        type=parse_fraction,
        default=0.01,
        metavar="FRACTION",
        help="maximum false-positive fraction of the tissue area [%(default)s]",
    )
    add(
        "--threshold",
        type=parse_fraction,
        help="fixed threshold for all classes; skips calibration",
    )


_parse_mpp = make_number_parser(
    float, lambda value: 0.05 <= value <= 40, "a number from 0.05 to 40"
)
_parse_fold_count = make_number_parser(int, lambda value: value >= 2, "an integer of at least 2")
_parse_seed = make_number_parser(int, lambda value: value >= 0, "a non-negative integer")


def _parse_class_mapping(text: str) -> tuple[str, str]:
    source, _, target = text.partition("=")
    if not (source and target):
        raise argparse.ArgumentTypeError(f"'{text}' does not have the form FROM=TO")
    return source, target
