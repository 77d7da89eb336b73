"""A ResNet-18 CBM, frozen or fine-tuned, on Waterbirds, CelebA, MetaShift or birds pasted from CUB."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbslice_jax import models
from experiments import command
from experiments.case import Case
from experiments.data import celeba, metashift, waterbirds
from experiments.data.dataset import Dataset
from experiments.data.features import RESNET, ImageFiles, image_features, with_features
from experiments.replication import replicate
from experiments.training import SCHEMES, Training, train_case

FINE_TUNING_RATE = 3e-4


def load(args: argparse.Namespace) -> Dataset:
    if args.data == "celeba":
        return celeba.load(args.folder)
    if args.data == "metashift":
        return metashift.load(args.folder, args.annotations)
    if args.data == "waterbirds":
        return waterbirds.load(args.folder, args.cub)
    return waterbirds.load(waterbirds.build_from_cub(args.folder, args.work / "cub_waterbirds"), args.folder)


def train(args: argparse.Namespace, training: Training) -> Case:
    data = load(args)
    images = ImageFiles(data.inputs, args.size)
    if args.fine_tune:
        data, backbone = replace(data, inputs=images), models.ResNet18.pretrained(args.weights)
    else:
        data, backbone = with_features(data, image_features(images, args.work, args.weights)), None
    if args.data.endswith("waterbirds"):
        data = data.thin(np.random.default_rng(0), validation=waterbirds.MINORITY_KEPT)
    return train_case(data, training, backbone)


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3)
    parser.add_argument("data", choices=["waterbirds", "celeba", "metashift", "cub_waterbirds"])
    parser.add_argument("folder", type=command.folder, help="the data set's folder")
    parser.add_argument("--cub", type=command.folder, help="waterbirds: the folder of class_concepts_112.csv")
    parser.add_argument("--annotations", type=Path, help="metashift: the CSV of images and their concepts")
    parser.add_argument("--fine-tune", action="store_true", help="train the ResNet too")
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    parser.add_argument(
        "--epochs", type=command.positive, default=Training.epochs, help="passes over the images"
    )
    parser.add_argument("--size", type=command.positive, default=224, help="pixels a side")
    parser.add_argument("--weights", default=RESNET, help="a Hugging Face name or a .safetensors file")
    args = parser.parse_args(argv)
    for data, option in (("waterbirds", "cub"), ("metashift", "annotations")):
        if args.data == data and getattr(args, option) is None:
            parser.error(f"{data} needs --{option}")

    rate = FINE_TUNING_RATE if args.fine_tune else Training.encoder_rate
    trainings = {name: replace(SCHEMES[name], epochs=args.epochs, encoder_rate=rate) for name in args.schemes}
    name = args.data + "_fine_tuned" * args.fine_tune
    data_key = f"{args.folder.resolve()} {args.annotations} {args.size} {args.weights}"
    replicate(args, name, trainings, lambda training: train(args, training), data_key)


if __name__ == "__main__":
    main()
