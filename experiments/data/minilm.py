"""Sentence embeddings from all-MiniLM-L6-v2: a six-layer BERT, mean-pooled to unit length."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jaxtyping import Array, Bool, Float, Int
from safetensors.numpy import load_file
from tokenizers import Tokenizer

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, NORM_EPSILON = 6, 12, 1e-12  # from the repository's config.json
BATCH = 64


@jax.jit
def forward(
    weights: dict[str, Array], tokens: Int[Array, "batch length"], mask: Bool[Array, "batch length"]
) -> Float[Array, "batch width"]:
    """Unit-length embeddings of padded token rows."""

    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        x = jax.nn.standardize(x, epsilon=NORM_EPSILON)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    x = weights["embeddings.word_embeddings.weight"][tokens]
    x += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = norm("embeddings", x + weights["embeddings.token_type_embeddings.weight"][0])
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        query, key, value = (
            dense(f"{layer}.attention.self.{part}", x).reshape(*tokens.shape, HEADS, -1)
            for part in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(query, key, value, mask=mask[:, None, None, :])
        attended = dense(f"{layer}.attention.output.dense", attended.reshape(x.shape))
        x = norm(f"{layer}.attention.output", x + attended)
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    pooled = x.sum(axis=1, where=mask[..., None])
    return pooled / jnp.linalg.norm(pooled, axis=1, keepdims=True)


def embed(texts: Sequence[str]) -> Float[np.ndarray, "rows width"]:
    """Embeds `texts`, downloading the model (91 MB) on first use."""
    weights = jax.device_put(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(list(texts))  # tokenizer.json pads and truncates to 128
    tokens = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings], dtype=bool)
    # Batches of similar length, cut to a multiple of 16 tokens: little padding and few compilations.
    order = np.argsort(mask.sum(axis=1))
    batches = []
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        length = -(-mask[rows].sum(axis=1).max() // 16) * 16
        batches.append(forward(weights, tokens[rows, :length], mask[rows, :length]))
    return np.concatenate(batches)[np.argsort(order)]
