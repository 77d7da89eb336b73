"""The validation set as the steps see it: without padding, bad rows or devices."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax._core.evidence.suspects import Suspects, odd_labels
from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.interventions import num_classes, with_span
from cbslice_jax._core.patterns.projection import FITTED_CORRECT, FITTED_ERRORS, Projection, spoilt_rows
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.search import Conditions
from cbslice_jax._core.sample import SAMPLED_CORRECT, SAMPLED_ERRORS, Sample, errors_then_correct, sample_of
from cbslice_jax._core.support.blocks import (
    Chosen,
    blocks_for,
    choose,
    map_rows,
    rows_per_block,
    sums_by,
    take,
)
from cbslice_jax._core.support.numerics import finite, shares_of
from cbslice_jax._core.support.sharding import Devices


class Status(enum.IntFlag):
    """What `discover` found in the values, as bit flags. Rows with bad values are left out.

    >>> Status(6)
    <Status.NAN_LOGITS|BAD_LABELS: 6>
    """

    OK = 0
    NO_ERRORS = 1
    """No row is misclassified, so there is no slice."""
    NAN_LOGITS = 2
    """A logit is NaN, or an embedding is not finite."""
    BAD_LABELS = 4
    """A label or given prediction is not one of the head's classes."""
    BAD_CONCEPTS = 8
    """An annotation lies outside [0, 1]."""
    BAD_HEAD = 16
    """The head returned NaN or +inf."""
    DIVERGED = 32
    """The optimiser left the finite numbers; the slices are those of its last finite epoch."""
    FULL = 64
    """The capacity for slices ran out, so some may be missing: raise `Config.max_slices`."""


def _is_finite(values: Float[Array, " values"]) -> Bool[Array, ""]:
    """Zero times NaN or infinity is NaN. A CPU adds up floats in one pass, where it would store flags."""
    return jnp.isfinite((0 * values).sum())


def _numbered(devices: Devices, subjects: Int[Array, " rows"]) -> Int[Array, " rows"]:
    """Numbers below the count of all rows. A row with a negative subject is its own."""
    rows = jnp.arange(len(subjects), dtype=jnp.int32)
    subjects = jnp.where(subjects < 0, -1 - rows - devices.before(jnp.int32(len(rows))), subjects)
    return jnp.searchsorted(jnp.sort(devices.gathered(subjects)), subjects).astype(jnp.int32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """What each step of a `Recipe` receives. Whatever it returns is the same on every device.

    Attributes:
      head: the model's head.
      num_classes: how many classes it tells apart.
      class_sizes: how many usable rows have each label.
      num_errors: how many are misclassified.
      is_annotated: whether any annotation is known.
      conditions: the rows that meet each condition that a rule can have.
      sample: up to 4,096 errors, followed by up to 12,288 correct rows.
      status: `Status` flags for the values.
      projection: takes embeddings to the axes that patterns are formed on; `None` without embeddings.
      rows, is_usable: this device's own rows, and which of them are neither padding nor bad.
    """

    head: BaseHead
    num_classes: int = dataclasses.field(metadata={"static": True})
    class_sizes: Int[Array, " classes"]
    num_errors: Int[Array, ""]
    is_annotated: Bool[Array, ""]
    conditions: Conditions
    sample: Sample
    status: Int[Array, ""]
    projection: Projection | None
    rows: Rows
    is_usable: Bool[Array, " rows"]
    _context: PyTree
    _correct: Chosen
    _errors: Chosen
    _devices: Devices = dataclasses.field(metadata={"static": True})

    @classmethod
    def screened(
        cls, devices: Devices, head: BaseHead, rows: Rows, context: PyTree, mask: Array, predict: bool
    ) -> Self:
        """This device's rows, without those that have bad values."""
        classes = num_classes(head, rows.logits, context)

        def screen(row: Rows, context: PyTree) -> tuple[Int[Array, ""], Int[Array, ""]]:
            outputs = head(finite(row.logits), context)
            prediction = lax.argmax(outputs, 0, jnp.int32) if predict else row.predictions
            has_nan = jnp.isnan(row.logits).any()
            if row.embeddings is not None:
                has_nan |= ~_is_finite(row.embeddings)
            faults = {
                Status.NAN_LOGITS: has_nan,
                Status.BAD_LABELS: (jnp.minimum(row.labels, prediction) < 0)
                | (jnp.maximum(row.labels, prediction) >= classes),
                Status.BAD_CONCEPTS: ((row.concepts < 0) | (row.concepts > 1)).any(),
                Status.BAD_HEAD: ~_is_finite(outputs) & ~has_nan,
            }
            return prediction, sum((flag.value * found for flag, found in faults.items()), jnp.int32(0))

        block = rows_per_block(max(rows.logits.shape[1], classes) // 16 + 1)
        predictions, faults = map_rows(screen, rows, context, block=block)
        flags = jnp.array(list(Status), jnp.int32)
        status = devices.largest((jnp.where(mask, faults, 0)[:, None] & flags).max(0)).sum(dtype=jnp.int32)

        rows, usable = rows._replace(predictions=predictions), mask & (faults == 0)
        is_right = predictions == rows.labels
        correct, wrong = choose(usable & is_right), choose(usable & ~is_right)
        sizes, errors = devices.total((sums_by(rows.labels, usable.astype(jnp.int32), classes), wrong.size))
        head = with_span(devices, head, rows.logits, usable)
        is_annotated = devices.total((~jnp.isnan(rows.concepts).all(1) & usable).sum(dtype=jnp.int32)) > 0
        conditions = Conditions.of(
            rows.facts, rows.labels, rows.logits.shape[1], classes, usable, wrong, devices
        )
        odd = odd_labels(devices, rows.concepts, rows.labels, usable)
        rows = rows._replace(suspects=Suspects(odd.any & ~is_right, odd.scattered & ~is_right))
        if rows.subjects is not None:
            rows = rows._replace(subjects=_numbered(devices, rows.subjects))
        status |= Status.NO_ERRORS.value * (errors == 0)
        sampled = functools.partial(errors_then_correct, devices, errors=wrong, correct=correct)
        projection = None
        if rows.embeddings is not None:
            wide = sampled(rows, None, limits=(FITTED_ERRORS, FITTED_CORRECT))
            assert wide.rows.embeddings is not None
            projection = Projection.of(wide.rows.embeddings, wide.is_correct, wide.is_error)
            rows = rows.projected(projection)
        sample = sampled(rows, context, limits=(SAMPLED_ERRORS, SAMPLED_CORRECT))
        shared = head, classes, sizes, errors, is_annotated, conditions, sample, status, projection
        return cls(*shared, rows, usable, context, correct, wrong, devices)

    @property
    def predictions(self) -> Int[Array, " rows"]:
        """Those of this device's rows."""
        return self.rows.predictions

    @property
    def has_outputs(self) -> bool:
        """Whether there are logits or embeddings in which to seek patterns."""
        return self.head.has_concepts or self.projection is not None

    @property
    def is_usual(self) -> Bool[Array, " rows"]:
        """The rows of `sample` that set the whitening: correct, and not spoilt."""
        points, is_correct = self.sample.rows.embeddings, self.sample.is_correct
        if points is None:
            return is_correct
        errors = self.errors(FITTED_ERRORS).rows.embeddings
        assert errors is not None
        places, is_spoilt = spoilt_rows(points, is_correct, errors)
        return is_correct & ~((jnp.arange(len(points))[:, None] == places) & is_spoilt).any(1)

    @property
    def sample_weights(self) -> Float[Array, " rows"]:
        """How many rows each one of `sample` stands for."""
        sample, dtype = self.sample, self.sample.rows.logits.dtype
        errors, correct = self.num_errors, self.class_sizes.sum() - self.num_errors
        return errors * shares_of(sample.is_error, dtype) + correct * shares_of(sample.is_correct, dtype)

    def in_sample(self, values: Array, otherwise: int) -> Array:
        """A value of each of this device's errors, placed as in `sample`."""
        capacity = min(self.num_rows, SAMPLED_ERRORS)
        sampled = self._devices.sample(values, self._errors, capacity)[0]
        return jnp.where(
            self.sample.is_error, jnp.pad(sampled, (0, len(self.sample.is_error) - capacity)), otherwise
        )

    @property
    def num_rows(self) -> int:
        """A bound on the number of rows, known while tracing."""
        return len(self._errors.order) * self._devices.size

    def errors(self, limit: int | None = 4096) -> Sample:
        """All misclassified rows, or `limit` of them from all over the data."""
        return sample_of(self._devices, self.rows, self._context, self._errors, limit)

    def correct(self, limit: int | None = 4096) -> Sample:
        """The same for the rows that the model gets right."""
        return sample_of(self._devices, self.rows, self._context, self._correct, limit)

    def over_errors[T, U](
        self,
        function: Callable[[Rows, PyTree, Any, Bool[Array, " block"]], tuple[T, U]],
        extra: Any,
        cost: int,
    ) -> tuple[T, U]:
        """Calls `function(rows, context, extra, is_real) -> (per_row, sums)` on blocks of all the errors.

        Args:
          extra: more per-row arrays of this device.
          cost: the size of a row's largest intermediate.

        Returns:
          This device's per-row results, with zeros for other rows, and the sums over all devices.
        """
        (errors, count), length = self._errors, len(self._errors.order)
        block = min(length, max(64, rows_per_block(cost)), max(256, length // 16))

        @jax.jit
        def on_block(step: Int[Array, ""]) -> tuple[T, U]:
            places = step * block + jnp.arange(block)
            index = take(errors, jnp.minimum(places, count - 1))
            rows, context, more = take((self.rows, self._context, extra), index)
            return function(rows._replace(logits=finite(rows.logits)), context, more, places < count)

        def add_block(step: Int[Array, ""], state: tuple[T, U]) -> tuple[T, U]:
            per_error, sums = on_block(step)
            write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=step * block, axis=0)
            return jax.tree.map(write, state[0], per_error), jax.tree.map(jnp.add, state[1], sums)

        per_error, sums = on_block.eval_shape(jax.ShapeDtypeStruct((), jnp.int32))
        chex.assert_tree_shape_prefix(per_error, (block,))
        # The place after the last block stays zero, for the rows that are not errors.
        room = length + block + 1
        per_error = jax.tree.map(lambda part: jnp.zeros((room, *part.shape[1:]), part.dtype), per_error)
        start = per_error, jax.tree.map(jnp.zeros_like, sums)
        per_error, sums = lax.fori_loop(np.int32(0), blocks_for(count, block), add_block, start)
        is_error = self.is_usable & (self.rows.labels != self.rows.predictions)
        place = jnp.where(is_error, jnp.cumsum(is_error, dtype=jnp.int32) - 1, room - 1)
        return take(per_error, place), self._devices.total(sums)
