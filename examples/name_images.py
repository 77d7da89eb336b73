"""Finds the images on which any classifier fails, and says in words what they have in common.

    pip install torch transformers sentencepiece protobuf pillow
    python examples/name_images.py photos/ predictions.csv report/

The CSV has the columns file, label and prediction. SigLIP embeds the images and a list of phrases in one
space. Patterns are formed among the images, and named by the phrases that fit them unusually well.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import cbslice_jax as cb

MODEL = "google/siglip-base-patch16-224"
PHRASES = Path(__file__).with_name("phrases.txt")


def embed(images: Iterable[Image.Image], phrases: list[str], name: str = MODEL) -> tuple[np.ndarray, ...]:
    """A unit vector for each image, and one for each phrase."""
    import torch
    from transformers import AutoModel, AutoProcessor

    model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)
    # SigLIP was trained on texts padded to its full length, and fails on others.
    texts = (
        processor(text=[each], padding="max_length", truncation=True, return_tensors="pt") for each in phrases
    )
    pixels = (processor(images=each, return_tensors="pt") for each in images)
    with torch.inference_mode():
        of_images = torch.cat([model.get_image_features(**each).pooler_output for each in pixels])
        of_phrases = torch.cat([model.get_text_features(**each).pooler_output for each in texts])
    return tuple(torch.nn.functional.normalize(each).numpy() for each in (of_images, of_phrases))


def read_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def read_phrases(path: Path = PHRASES) -> list[str]:
    return [line.strip() for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def main(argv: Sequence[str] | None = None) -> cb.Report:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, help="the folder of images")
    parser.add_argument("predictions", type=Path, help="a CSV with the columns file, label and prediction")
    parser.add_argument("out", type=Path, help="the folder for the report")
    parser.add_argument("--phrases", type=Path, default=PHRASES, help="a text file with one phrase a line")
    parser.add_argument("--model", default=MODEL, help="a SigLIP model on Hugging Face, or its folder")
    args = parser.parse_args(argv)

    table, phrases = pd.read_csv(args.predictions, dtype=str), read_phrases(args.phrases)
    if missing := {"file", "label", "prediction"} - set(table):
        parser.error(f"{args.predictions} has no column {', '.join(sorted(missing))}")
    paths = [args.images / file for file in table["file"]]
    if absent := [path for path in paths if not path.is_file()]:
        parser.error(f"{len(absent)} of {len(paths)} images are missing, such as {absent[0]}")

    embeddings, vectors = embed(map(read_image, paths), phrases, args.model)
    report = cb.audit(
        jax.random.key(0),
        labels=table["label"],
        predictions=table["prediction"],
        embeddings=embeddings,
        phrases=dict(zip(phrases, vectors, strict=True)),
        images=paths,
        ids=table["file"],
    )
    report.save(args.out)
    print(report)
    return report


if __name__ == "__main__":
    main()
