"""Whether slices are given the right names, on corrupted photographs and on restaurant reviews.

The photographs and their embeddings are real, and their classifier is simulated. The reviews' classifier is
real. Needs `torch`, `transformers` and `sentencepiece`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from PIL import Image, ImageOps
lazy import torch
lazy from transformers import AutoModelForSequenceClassification, AutoTokenizer

import cbslice_jax as cb
from cbslice_jax._report.titles import titles
from examples import name_images
from experiments import command
from experiments.cache import cached
from experiments.data import cebab, corruptions, cub
from experiments.data.corruptions import Corruption, Images
from experiments.publishing import publish

CLEAN, CORRUPTED = 200, 20
USUAL_RATE, CORRUPTED_RATE = 0.05, 0.8
EXAMPLE = "Top three of the slice found, first seed"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FOOTER, FOOTER_SHARE = "Thanks for reading, have a wonderful day and enjoy the sunshine!", 0.1


def fog(images: Images, rng: np.random.Generator) -> Images:
    return (0.3 * images + 0.7 * 220).astype(np.uint8)


def grey(images: Images, rng: np.random.Generator) -> Images:
    return images.mean(3, keepdims=True).repeat(3, 3).astype(np.uint8)


# Each corruption with the phrases that count as right, which were chosen before the first run.
RIGHT: dict[Corruption, set[str]] = {
    corruptions.rotate: {"a photo rotated sideways", "an upside-down photo", "a tilted photo"},
    corruptions.blur: {"a blurry photo", "an out-of-focus photo", "with motion blur"},
    corruptions.patch: {"partly covered by a white box", "partly hidden"},
    corruptions.noise: {"a noisy photo", "a grainy photo", "with speckles"},
    corruptions.invert: {"a negative with inverted colours"},
    corruptions.bars: {"with vertical stripes", "behind bars", "behind a fence", "with a grid over it"},
    corruptions.darken: {"a dark photo", "an underexposed photo", "in dim light", "at night"},
    corruptions.pixelate: {"a pixelated photo", "a low-resolution photo"},
    fog: {"in fog", "in haze", "in mist", "a washed-out photo", "a low-contrast photo", "with faded colours"},
    grey: {"a black and white photo"},
}


def embed_photographs(folder: Path, work: Path) -> tuple[pd.DataFrame, np.ndarray, dict[str, np.ndarray]]:
    """Distinct photographs, each clean or with one corruption, with their vectors and the phrases'."""
    changes = [None] * CLEAN + [change for change in RIGHT for _ in range(CORRUPTED)]
    photos = cub.read_index(folder).sample(len(changes), random_state=0)
    photos["corruption"] = [change.__name__ if change else "none" for change in changes]
    phrases, rng = name_images.read_phrases(), np.random.default_rng(0)

    def read(path: str, change: Corruption | None) -> Image.Image:
        image = ImageOps.fit(name_images.read_image(Path(path)), (224, 224))
        return Image.fromarray(change(np.asarray(image)[None], rng)[0]) if change else image

    key = name_images.MODEL, list(photos["file"]), list(photos["corruption"]), phrases
    embeddings, vectors = cached(
        work, key, lambda: name_images.embed(map(read, photos["path"], changes, strict=True), phrases)
    )
    return photos, embeddings, dict(zip(phrases, vectors, strict=True))


def top_three(report: cb.Report, is_planted: np.ndarray) -> list[str]:
    """The first words of the slice that holds most of the planted rows."""
    ranks = report.assignment[is_planted & (report.assignment >= 0)]
    return report.to_dict()["slices"][np.bincount(ranks).argmax()]["words"][:3] if len(ranks) else []


def name_corruptions(folder: Path, work: Path, seed: int) -> list[dict[str, Any]]:
    """Audits each corruption among the clean photographs, and all ten together.

    To tell a wrong name from a badly formed slice, one audit is given the corrupted errors as its slice.
    """
    photos, embeddings, phrases = embed_photographs(folder, work)
    labels, kinds = photos["is_waterbird"].to_numpy(int), photos["corruption"].to_numpy()
    rates = np.where(kinds == "none", USUAL_RATE, CORRUPTED_RATE)
    is_error = np.random.default_rng(seed).random(len(labels)) < rates
    predictions = labels ^ is_error

    def audit(rows: np.ndarray, **more: Any) -> cb.Report:
        given = {"labels": labels[rows], "predictions": predictions[rows], "embeddings": embeddings[rows]}
        return cb.audit(jax.random.key(seed), **given, phrases=phrases, **more)

    together, scores = audit(np.arange(len(labels))), []
    for change, right in RIGHT.items():
        is_planted = (kinds == change.__name__) & is_error
        rows = np.flatnonzero(np.isin(kinds, ["none", change.__name__]))
        names = {
            "Slice given": top_three(
                audit(rows, assignment=np.where(is_planted[rows], 0, -1)), is_planted[rows]
            ),
            "Slice found": top_three(audit(rows), is_planted[rows]),
            "Found among all ten": top_three(together, is_planted),
        }
        is_right = {setting: bool(right & set(words)) for setting, words in names.items()}
        scores.append({"Corruption": change.__name__, **is_right, EXAMPLE: "; ".join(names["Slice found"])})
    return scores


def classify(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The sentiment model's probabilities, and its last hidden vector of [CLS]."""
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT, output_hidden_states=True)
    probabilities, vectors = [], []
    for start in range(0, len(texts), 8):
        batch = tokenizer(texts[start : start + 8], padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            output = model(**batch)
        probabilities.append(output.logits.softmax(1).numpy())
        vectors.append(output.hidden_states[-1][:, 0].numpy().copy())
    return np.concatenate(probabilities), np.concatenate(vectors)


def read_reviews(folder: Path, work: Path) -> tuple[dict[str, dict[str, Any]], np.ndarray]:
    """The arguments of an audit without the footer and of one with it, and the rows that have it."""
    table = pd.concat([pd.read_json(folder / f"{split}.json", dtype=False) for split in ("dev", "test")])
    table = table[table["review_majority"].isin(cebab.STARS_TO_LABEL)].reset_index(drop=True)
    votes = {"Positive": "positive", "Negative": "negative", "unknown": "not mentioned"}
    shared = {
        "labels": table["review_majority"].map(cebab.STARS_TO_LABEL).to_numpy(),
        "class_names": ["negative", "positive"],
        "metadata": pd.DataFrame(
            {each: table[f"{each}_aspect_majority"].map(votes) for each in cebab.ASPECTS}
        ),
        "subjects": table["original_id"].to_numpy(),  # Most reviews are edits of another.
    }
    plain = table["description"].to_numpy(object)
    has_footer = np.random.default_rng(0).random(len(plain)) < FOOTER_SHARE
    signed = np.where(has_footer, plain + f" {FOOTER}", plain)
    distinct = sorted({*plain, *signed}, key=lambda text: (len(text), text))
    probabilities, vectors = cached(work, (SENTIMENT, distinct), lambda: classify(distinct))

    def arguments(texts: np.ndarray) -> dict[str, Any]:
        rows = pd.Index(distinct).get_indexer(texts)
        return shared | {"texts": texts, "probabilities": probabilities[rows], "embeddings": vectors[rows]}

    return {"As written": arguments(plain), "With a footer": arguments(signed)}, has_footer


def name_reviews(folder: Path, work: Path) -> pd.DataFrame:
    """The first five slices of each audit."""
    audits, has_footer = read_reviews(folder, work)
    rows = []
    for name, arguments in audits.items():
        report = cb.audit(jax.random.key(0), **arguments)
        slices = report.to_dict()["slices"]
        for found, title in zip(slices[:5], titles(slices), strict=False):
            signed = int(has_footer[report.assignment == found["rank"]].sum())
            rows.append(
                {
                    "Reviews": name,
                    "Slice": title,
                    "Words": "; ".join(found["words"]),
                    "Errors": found["size"],
                    "With the footer": signed if name == "With a footer" else "",
                    "Error rate": found["error_rate"],
                    "Confirmed": "yes" if found["confirmed"] else "no",
                }
            )
    return pd.DataFrame(rows).set_index("Reviews")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=5, baselines=False)
    parser.add_argument("--cub", type=command.folder, required=True, help="the folder of CUB")
    parser.add_argument("--cebab", type=command.folder, required=True, help="the folder of CEBaB")
    args = parser.parse_args(argv)
    work = args.work / "naming"
    scores = pd.concat(
        pd.DataFrame(name_corruptions(args.cub, work, seed)).assign(seed=seed) for seed in range(args.seeds)
    )
    groups = scores.groupby("Corruption", sort=False)
    counts = groups[["Slice given", "Slice found", "Found among all ten"]].sum()
    counts.loc["All"] = counts.sum()
    photographs = counts.join(groups[EXAMPLE].first()).rename_axis(f"Named rightly, in {args.seeds} seeds")
    publish(args, "naming", scores, [photographs, name_reviews(args.cebab, work)])


if __name__ == "__main__":
    main()
