"""Concept bottleneck models: an `encoder` from inputs to concept logits, and a `classifier` over concepts."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cbslice_jax._core.heads.base import Inputs, head_input
from cbslice_jax._core.heads.kinds import Kinds, check_groups
from cbslice_jax._core.heads.wrapped import Head

Embeddings = Float[Array, "*batch concepts 2 embedding"]


class ReluClassifier(nnx.Module):
    """A classifier with one hidden ReLU layer. `Head` reads its two layers as an `MLPHead`."""

    def __init__(self, in_features: int, hidden: int, num_classes: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(in_features, hidden, rngs=rngs)
        self.output = nnx.Linear(hidden, num_classes, rngs=rngs)

    def __call__(self, concepts: Float[Array, "*batch concepts"]) -> Float[Array, "*batch classes"]:
        return self.output(jax.nn.relu(self.hidden(concepts)))


def _classifier(in_features: int, hidden: int | None, num_classes: int, rngs: nnx.Rngs) -> nnx.Module:
    if num_classes < 2:
        raise ValueError(f"num_classes must be at least 2 (2 for a binary task), got {num_classes}.")
    if hidden is None:
        return nnx.Linear(in_features, num_classes, rngs=rngs)
    return ReluClassifier(in_features, hidden, num_classes, rngs)


def _width(backbone: nnx.Module, num_features: int | None) -> int:
    width = num_features or getattr(backbone, "out_features", None)
    if width is None:
        raise ValueError(
            "backbone has no out_features attribute: pass the width of its output as num_features."
        )
    return width


def _groups(concept_groups: Any, num_concepts: int) -> tuple[int, ...] | None:
    if (groups := check_groups(concept_groups)) and len(groups) != num_concepts:
        raise ValueError(
            f"concept_groups has {len(groups)} entries: give one for each of {num_concepts} concepts."
        )
    return groups


class ConceptModel(nnx.Module):
    """What `train` and `discover` need of a model."""

    encoder: Any
    classifier: Any
    inputs: Inputs
    num_concepts: int
    num_classes: int
    intervention_rate: float = 0.0
    concept_groups: tuple[int, ...] | None = None

    @property
    def kinds(self) -> Kinds:
        return Kinds(groups=self.concept_groups)

    @property
    def head(self) -> Head:
        """The classifier, for `ectp`, `discover` and `audit`. It follows further training."""
        return Head(self.classifier, inputs=self.inputs, concept_groups=self.concept_groups)

    def encode(self, batch: Any) -> tuple[Any, ...]:
        """The concept logits, then any context that the classifier takes."""
        encoded = self.encoder(batch)
        return encoded if isinstance(encoded, tuple) else (encoded,)

    def bottleneck(self, logits: Float[Array, "*batch concepts"]) -> Float[Array, "*batch concepts"]:
        """What the classifier sees. Hard values carry the probabilities' gradient (straight-through)."""
        values = head_input(logits, self.inputs, self.kinds)
        if self.inputs != "hard":
            return values
        probs = self.kinds.probabilities(logits)
        return values + (probs - jax.lax.stop_gradient(probs))

    def __call__(self, batch: Any) -> Float[Array, "batch classes"]:
        """Class logits for a batch of inputs."""
        logits, *context = self.encode(batch)
        return self.classifier(self.bottleneck(logits), *context)


class ConceptEncoder(nnx.Module):
    """A backbone, then one logit per concept."""

    def __init__(self, backbone: Any, num_features: int, num_concepts: int, rngs: nnx.Rngs) -> None:
        self.backbone = backbone
        self.score = nnx.Linear(num_features, num_concepts, rngs=rngs)

    def __call__(self, batch: Any) -> Float[Array, "batch concepts"]:
        return self.score(self.backbone(batch))

    def with_embeddings(self, batch: Any) -> dict[str, Float[Array, "batch _"]]:
        """The logits and the backbone's features, by the names that `audit` takes them under."""
        features = self.backbone(batch)
        return {"concept_logits": self.score(features), "embeddings": features}


class CBM(ConceptModel):
    """A concept bottleneck model (Koh et al. 2020) over any backbone.

    Args:
        backbone: An NNX module from a batch of inputs to [batch, features].
        num_concepts: The number of concepts.
        num_classes: The number of classes.
        inputs: What the classifier consumes: `"logits"`, `"probs"` or `"hard"`.
        hidden: The width of the classifier's hidden layer, or None for a linear classifier.
        concept_groups: Each concept's exclusive (softmax) group, or −1 for none.
        num_features: The width of the backbone's output, where it has no `out_features`.
        rngs: Random streams for the weights.

    Attributes:
        encoder: Maps a batch of inputs to concept logits. Give it to `encode`, or give its method
            `with_embeddings` to get the backbone's features as well.
        classifier: Maps concept values to class logits. `head` wraps it for `discover`.
    """

    def __init__(
        self,
        backbone: nnx.Module,
        num_concepts: int,
        num_classes: int,
        *,
        inputs: Inputs,
        hidden: int | None = None,
        concept_groups: Any = None,
        num_features: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if inputs not in ("logits", "probs", "hard"):
            raise ValueError(f"inputs must be 'logits', 'probs' or 'hard', got {inputs!r}.")
        self.inputs, self.num_concepts, self.num_classes = inputs, num_concepts, num_classes
        self.concept_groups = _groups(concept_groups, num_concepts)
        self.encoder = ConceptEncoder(backbone, _width(backbone, num_features), num_concepts, rngs)
        self.classifier = _classifier(num_concepts, hidden, num_classes, rngs)


class EmbeddingEncoder(nnx.Module):
    """A backbone, then a positive and a negative embedding per concept, and a logit scored from the pair."""

    def __init__(
        self, backbone: Any, num_features: int, num_concepts: int, size: int, rngs: nnx.Rngs
    ) -> None:
        self.backbone = backbone
        self.embed = nnx.LinearGeneral(num_features, (num_concepts, 2, size), rngs=rngs)
        self.score = nnx.LinearGeneral((2, size), 1, axis=(-2, -1), rngs=rngs)

    def __call__(self, batch: Any) -> tuple[Float[Array, "batch concepts"], Embeddings]:
        embeddings = jax.nn.leaky_relu(self.embed(self.backbone(batch)))
        return self.score(embeddings)[..., 0], embeddings


class EmbeddingClassifier(nnx.Module):
    """Mixes each concept's two embeddings by its probability, and classifies the mixtures."""

    def __init__(self, readout: Any) -> None:
        self.readout = readout

    def __call__(
        self, probs: Float[Array, "*batch concepts"], embeddings: Embeddings | None = None
    ) -> Float[Array, "*batch classes"]:
        if embeddings is None:
            raise ValueError(
                "context is missing: take `logits, embeddings = encode(model.encoder, data)`, "
                "and pass context=embeddings."
            )
        positive, negative = jnp.unstack(embeddings, axis=-2)
        mixed = probs[..., None] * positive + (1 - probs[..., None]) * negative
        return self.readout(mixed.reshape(*probs.shape[:-1], -1))


class ConceptEmbeddingModel(ConceptModel):
    """A concept embedding model (Espinosa Zarlenga et al. 2022) over any backbone.

    Its encoder returns `(logits, embeddings)`. Pass the embeddings to `ectp`, `discover` or `audit` as
    `context=`: an intervention then switches a concept between that row's two embeddings.

    Args:
        backbone: An NNX module from a batch of inputs to [batch, features].
        num_concepts: The number of concepts.
        num_classes: The number of classes.
        embedding_size: The length of each embedding.
        hidden: The width of the classifier's hidden layer, or None for a linear classifier.
        concept_groups: Each concept's exclusive (softmax) group, or −1 for none.
        intervention_rate: The share of concepts that training replaces by their annotation. Without it
            the classifier can learn to ignore the probabilities, and interventions then change nothing.
        num_features: The width of the backbone's output, where it has no `out_features`.
        rngs: Random streams for the weights.
    """

    def __init__(
        self,
        backbone: nnx.Module,
        num_concepts: int,
        num_classes: int,
        *,
        embedding_size: int = 16,
        hidden: int | None = None,
        concept_groups: Any = None,
        intervention_rate: float = 0.25,
        num_features: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if not 0 <= intervention_rate <= 1:
            raise ValueError(f"intervention_rate must lie in [0, 1], got {intervention_rate}.")
        self.inputs, self.num_concepts, self.num_classes = "probs", num_concepts, num_classes
        self.concept_groups = _groups(concept_groups, num_concepts)
        self.intervention_rate = intervention_rate
        width = _width(backbone, num_features)
        self.encoder = EmbeddingEncoder(backbone, width, num_concepts, embedding_size, rngs)
        self.classifier = EmbeddingClassifier(
            _classifier(num_concepts * embedding_size, hidden, num_classes, rngs)
        )
