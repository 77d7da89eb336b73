"""The development cases: what is planted in each, and how its model is trained."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from experiments.data.corruptions import (
    bars,
    blur,
    darken,
    invert,
    noise,
    patch,
    pixelate,
    rotate,
    shift,
    thicken,
)
from experiments.data.dataset import Dataset
from experiments.data.digits import Hidden
from experiments.data.planting import (
    Sources,
    bird_backgrounds,
    bird_families,
    birds_anywhere,
    corrupted_birds,
    digit_pairs,
    unnamed_backgrounds,
    unseen_birds,
    unseen_reviews,
)
from experiments.training import HARD, JOINT_LOGITS, JOINT_PROBS, LOGITS, PROBS, Training

# A head that stops early has learned the common combinations of concepts, and not the rare ones.
BRIEF_HARD, BRIEF_PROBS = (replace(training, head_epochs=5) for training in (HARD, PROBS))
# Species that a frozen ResNet-18 can mostly tell apart, so that a planted group can stand out.
DISTINCT_SPECIES = (2, 5, 6, 7, 10, *range(12, 23), 24, 28, 34, 35, 36, 42, 44, 46, 47, 48)

RECIPES: dict[str, tuple[Callable[[Sources], Dataset], Training]] = {
    "sum_rare_pair": (
        partial(digit_pairs, count=4, rows_per_pair=300, rare={(1, 3): 20}, red={(2, 1): 0.92}),
        BRIEF_HARD,
    ),
    "sum_rare_pairs": (
        partial(digit_pairs, count=5, rows_per_pair=200, rare={(1, 1): 20, (4, 2): 25}),
        BRIEF_PROBS,
    ),
    "sum_colours": (
        partial(digit_pairs, count=4, rows_per_pair=300, red={(3, 2): 0.9, (1, 0): 0.08, (2, 0): 0.1}),
        BRIEF_HARD,
    ),
    "sum_colours_cnn": (
        partial(
            digit_pairs,
            count=4,
            rows_per_pair=200,
            rare={(3, 1): 18},
            red={(0, 2): 0.9, (2, 3): 0.1},
            pixels=True,
        ),
        BRIEF_HARD,
    ),
    "sum_rare_joint": (
        partial(digit_pairs, count=5, rows_per_pair=200, rare={(2, 3): 15, (0, 0): 15}, red={(4, 1): 0.9}),
        JOINT_PROBS,
    ),
    "sum_rare_and_noise": (
        partial(
            digit_pairs,
            count=6,
            rows_per_pair=200,
            rare={(3, 3): 20},
            red={(1, 4): 0.9},
            hidden=[Hidden(noise, 0.4, left=5, right=0)],
        ),
        BRIEF_PROBS,
    ),
    "sum_rotated_pair": (
        partial(
            digit_pairs,
            count=4,
            rows_per_pair=250,
            rare={(0, 1): 20},
            hidden=[Hidden(rotate, 0.3, left=3, right=0)],
        ),
        JOINT_LOGITS,
    ),
    "sum_patched_class": (
        partial(digit_pairs, count=5, rows_per_pair=200, hidden=[Hidden(patch, 0.15, total=2)]),
        PROBS,
    ),
    "sum_blurred_digit": (
        partial(digit_pairs, count=5, rows_per_pair=200, hidden=[Hidden(blur, 0.15, right=3)], pixels=True),
        HARD,
    ),
    "sum_inverted_anywhere": (
        partial(digit_pairs, count=4, rows_per_pair=250, hidden=[Hidden(invert, 0.02)]),
        JOINT_LOGITS,
    ),
    "sum_noise_anywhere": (
        partial(digit_pairs, count=4, rows_per_pair=300, red={(3, 0): 0.9}, hidden=[Hidden(noise, 0.04)]),
        BRIEF_HARD,
    ),
    "sum_three_corruptions": (
        partial(
            digit_pairs,
            count=5,
            rows_per_pair=300,
            hidden=[
                Hidden(rotate, 0.1, right=4),
                Hidden(invert, 0.15, left=1, right=2),
                Hidden(patch, 0.3, left=0, right=3),
            ],
        ),
        JOINT_PROBS,
    ),
    "sum_small": (
        partial(digit_pairs, count=3, rows_per_pair=120, hidden=[Hidden(rotate, 0.3, left=1, right=2)]),
        replace(HARD, epochs=30),
    ),
    "sum_large": (
        partial(
            digit_pairs,
            count=8,
            rows_per_pair=250,
            rare={(6, 1): 20},
            hidden=[Hidden(invert, 0.3, left=2, right=7), Hidden(rotate, 0.06, left=7)],
            pixels=True,
        ),
        JOINT_LOGITS,
    ),
    "pairs_patch": (
        partial(
            digit_pairs,
            count=5,
            rows_per_pair=250,
            by_pair=True,
            hidden=[Hidden(patch, 0.4, left=1, right=3)],
        ),
        PROBS,
    ),
    "pairs_blur_rotation": (
        partial(
            digit_pairs,
            count=6,
            rows_per_pair=200,
            by_pair=True,
            hidden=[Hidden(blur, 0.4, left=5, right=2), Hidden(rotate, 0.2, left=3, right=4)],
        ),
        JOINT_LOGITS,
    ),
    "pairs_noise_inversion": (
        partial(
            digit_pairs,
            count=7,
            rows_per_pair=200,
            by_pair=True,
            hidden=[Hidden(noise, 0.5, left=4, right=6), Hidden(invert, 0.15, left=0, right=5)],
        ),
        HARD,
    ),
    "pairs_rotation_cnn": (
        partial(
            digit_pairs,
            count=6,
            rows_per_pair=150,
            by_pair=True,
            pixels=True,
            hidden=[Hidden(rotate, 0.3, left=4, right=0), Hidden(patch, 0.5, left=2, right=5)],
        ),
        PROBS,
    ),
    "pairs_patched_digit": (
        partial(digit_pairs, count=7, rows_per_pair=200, by_pair=True, hidden=[Hidden(patch, 0.1, right=1)]),
        JOINT_PROBS,
    ),
    "reviews_noisy": (
        partial(
            unseen_reviews,
            patterns=[("noise negative", "positive"), ("service positive", "negative")],
            train_share=0.4,
        ),
        PROBS,
    ),
    "reviews_bad_service": (partial(unseen_reviews, patterns=[("service negative", "positive")]), HARD),
    "reviews_bad_ambiance": (
        partial(unseen_reviews, patterns=[("ambiance negative", "positive")], train_share=0.5),
        JOINT_LOGITS,
    ),
    "reviews_ambiance": (
        partial(
            unseen_reviews, patterns=[("ambiance positive", "negative"), ("ambiance negative", "positive")]
        ),
        JOINT_PROBS,
    ),
    "reviews_two_patterns": (
        partial(
            unseen_reviews,
            patterns=[("noise positive", "negative"), ("service negative", "positive")],
            train_share=0.5,
        ),
        LOGITS,
    ),
    "birds_unseen_auklets": (partial(unseen_birds, species=(5, 6, 7, 8, 21, 46)), PROBS),
    "birds_unseen_bills": (
        partial(unseen_birds, species=(13, 16, 31, 36, 42), target="has_bill_shape::all-purpose"),
        JOINT_LOGITS,
    ),
    "birds_unseen_dark": (partial(unseen_birds, species=(6, 29, 30, 49, 50)), HARD),
    "birds_unseen_wings": (
        partial(unseen_birds, species=(10, 17, 19, 47), target="has_wing_color::black"),
        LOGITS,
    ),
    "species_patch_blur": (
        partial(corrupted_birds, species=DISTINCT_SPECIES, hidden={17: patch, 47: blur}),
        replace(PROBS, epochs=40),
    ),
    "species_inversion": (
        partial(corrupted_birds, species=DISTINCT_SPECIES[3:], hidden={14: invert, 12: noise}),
        replace(JOINT_LOGITS, epochs=40),
    ),
    "species_all": (
        partial(corrupted_birds, species=range(1, 51), hidden={42: invert, 28: blur}),
        replace(LOGITS, epochs=40),
    ),
    "backgrounds_few": (partial(bird_backgrounds, kept=0.1), JOINT_LOGITS),
    "backgrounds_unseen": (partial(bird_backgrounds, kept=0.15, train_kept=0.0), PROBS),
    "backgrounds_many": (partial(bird_backgrounds, kept=0.4, train_kept=0.5), HARD),
    "backgrounds_joint": (partial(bird_backgrounds, kept=0.25), JOINT_PROBS),
}

pairs = partial(digit_pairs, count=6, rows_per_pair=160, by_pair=True, pixels=True)
one_hot = partial(pairs, rows_per_pair=220, concept_per_class=True)

# No annotation describes these groups.
HIDDEN_RECIPES: dict[str, tuple[Callable[[Sources], Dataset], Training]] = {
    "anywhere_bars_dark": (partial(pairs, hidden=[Hidden(bars, 0.03), Hidden(darken, 0.03)]), PROBS),
    "anywhere_thick_inverted": (
        partial(pairs, hidden=[Hidden(thicken, 0.03), Hidden(invert, 0.015)]),
        JOINT_LOGITS,
    ),
    "anywhere_blur_patch": (partial(pairs, hidden=[Hidden(blur, 0.03), Hidden(patch, 0.02)]), HARD),
    "anywhere_noise_blur": (
        partial(pairs, pixels=False, hidden=[Hidden(noise, 0.04), Hidden(blur, 0.03)]),
        PROBS,
    ),
    "anywhere_sum": (partial(pairs, by_pair=False, hidden=[Hidden(invert, 0.02), Hidden(blur, 0.02)]), PROBS),
    "digit_blur_bars": (
        partial(pairs, hidden=[Hidden(blur, 0.15, left=4), Hidden(bars, 0.15, right=1)]),
        LOGITS,
    ),
    "digit_shift_thick": (
        partial(pairs, hidden=[Hidden(shift, 0.12, left=2), Hidden(thicken, 0.2, left=5)]),
        PROBS,
    ),
    "digit_two_causes": (
        partial(pairs, hidden=[Hidden(invert, 0.08, left=3), Hidden(rotate, 0.08, left=3)]),
        JOINT_PROBS,
    ),
    "digit_pixelated": (
        partial(
            pairs,
            count=8,
            rows_per_pair=100,
            pixels=False,
            hidden=[Hidden(pixelate, 0.2, right=5), Hidden(invert, 0.1, left=0)],
        ),
        HARD,
    ),
    "one_hot_anywhere": (partial(one_hot, hidden=[Hidden(invert, 0.015), Hidden(patch, 0.02)]), PROBS),
    "one_hot_family": (
        partial(one_hot, hidden=[Hidden(patch, 0.15, left=2), Hidden(invert, 0.1, right=4)]),
        PROBS,
    ),
    "one_hot_one_class": (
        partial(
            one_hot,
            hidden=[
                Hidden(blur, 0.25, left=5, right=1),
                Hidden(invert, 0.3, left=5, right=1),
                Hidden(shift, 0.3, left=2, right=3),
            ],
        ),
        PROBS,
    ),
    "one_hot_tracks": (partial(one_hot, tracks=8), PROBS),
    "digit_tracks": (partial(pairs, tracks=6), HARD),
    "species_bars": (
        partial(birds_anywhere, species=range(1, 51), hidden={bars: 0.06}),
        replace(PROBS, epochs=40),
    ),
    "species_noise_pixels": (
        partial(birds_anywhere, species=DISTINCT_SPECIES, hidden={noise: 0.07, pixelate: 0.07}),
        replace(LOGITS, epochs=40),
    ),
    "species_blur": (
        partial(birds_anywhere, species=range(11, 51), hidden={blur: 0.06}),
        replace(JOINT_LOGITS, epochs=40),
    ),
    "species_families": (
        partial(bird_families, families=("Cormorant", "Flycatcher", "Crow", "Cuckoo")),
        replace(PROBS, epochs=40),
    ),
    "unnamed_backgrounds_few": (partial(unnamed_backgrounds, kept=0.15), JOINT_LOGITS),
    "unnamed_backgrounds_many": (partial(unnamed_backgrounds, kept=0.4), HARD),
}
