"""The published procedure in plain eager PyTorch, on cached logits.

As a program: python -m benchmarks.baseline CASE.npz OUT.csv
"""

import math
import sys
from collections.abc import Callable, Mapping

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

ON = math.log((1 - 1e-6) / 1e-6)
CONSUME = {"logits": lambda h: h, "probs": torch.sigmoid, "hard": lambda h: (h > 0).float()}
Scores = Callable[[Float[Tensor, "*batch concepts"]], Float[Tensor, "*batch outcomes"]]


def make_head(network: Scores, inputs: str) -> Scores:
    def head(logits: Float[Tensor, "*batch concepts"]) -> Float[Tensor, "*batch classes"]:
        outputs = network(CONSUME[inputs](logits))
        return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs

    return head


def linear(weight: Float[np.ndarray, "inputs outputs"], bias: Float[np.ndarray, " outputs"]) -> Scores:
    weight_tensor, bias_tensor = torch.tensor(weight.T), torch.tensor(bias)
    return lambda values: functional.linear(values, weight_tensor, bias_tensor)


@torch.no_grad()
def expected_change(
    scores: Scores, logits: Float[Tensor, "rows concepts"], batch: int
) -> Float[Tensor, "rows concepts"]:
    """Materialises every intervention and pushes it through `scores`."""
    diagonal, parts = torch.eye(logits.shape[1], dtype=torch.bool), []
    for rows in logits.split(batch):
        before = scores(rows).log_softmax(-1).clamp(min=math.log(1e-6))[:, None]
        change = torch.zeros_like(rows)
        for value in (-ON, ON):
            after = scores(torch.where(diagonal, value, rows[:, None])).log_softmax(-1)
            change += torch.sigmoid(rows if value > 0 else -rows) * (after.exp() * (after - before)).sum(
                -1
            ).clamp(min=0)
        parts.append(change)
    return torch.cat(parts)


class Mixture(nn.Module):
    def __init__(
        self,
        logits: Float[Tensor, " slices"],
        means: Float[Tensor, "slices concepts"],
        variances: Float[Tensor, "slices concepts"],
    ) -> None:
        super().__init__()
        self.logits, self.means, self.variances = map(nn.Parameter, (logits, means, variances))

    def forward(self, rows: Float[Tensor, "*batch concepts"]) -> Float[Tensor, "*batch slices"]:
        variances = self.variances.clamp(min=1e-4)
        squares = (rows[..., None, :] - self.means) ** 2 / variances
        return (self.logits.softmax(0) + 1e-4).log() - 0.5 * (squares + (2 * math.pi * variances).log()).sum(
            -1
        )


def fit(
    logits: Float[Tensor, "rows concepts"], concepts: Float[Tensor, "rows concepts"], slices: int = 10
) -> tuple[Mixture, float]:
    """200 epochs of batches of 8. Returns the mixture and the last epoch's mean loss."""
    first, width = logits[torch.randperm(len(logits))[:8]], logits.shape[1]
    means = first.mean(0) + first.std(0).sqrt() * torch.randn(slices, width)
    mixture = Mixture(torch.zeros(slices), means, first.var(0).repeat(slices, 1))
    heads = nn.ModuleList([nn.Linear(slices, width), nn.Linear(slices, width)])
    optimizer = torch.optim.SGD([*mixture.parameters(), *heads.parameters()], lr=0.01, momentum=0.9)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 30, 0.5)
    targets = (
        (concepts.nan_to_num(), concepts.isfinite().float()),
        ((logits > 0).float(), torch.ones_like(logits)),
    )
    for _ in range(200):
        losses = []
        for batch in torch.randperm(len(logits)).split(8):
            log_joint = mixture(logits[batch])
            posterior = log_joint.softmax(-1)
            auxiliary = sum(
                functional.binary_cross_entropy_with_logits(
                    head(posterior), target[batch], known[batch], reduction="sum"
                )
                for head, (target, known) in zip(heads, targets, strict=True)
            )
            loss = -log_joint.logsumexp(-1).mean() + 10 * auxiliary / len(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        schedule.step()
    return mixture, float(np.mean(losses))


def discover(case: Mapping[str, np.ndarray]) -> dict[str, Tensor | float]:
    """All four steps, on a case in the `.npz` format."""
    torch.manual_seed(0)
    head = make_head(linear(case["head_weight"], case["head_bias"]), str(case["head_inputs"]))
    logits, concepts, labels = (torch.tensor(case[name]) for name in ("concept_logits", "concepts", "labels"))
    class_logits = head(logits)
    classes, predictions = class_logits.shape[1], class_logits.argmax(1)
    errors = predictions != labels
    logits, concepts, labels, predictions = (
        values[errors] for values in (logits, concepts, labels, predictions)
    )

    ectp, per_class = expected_change(head, logits, 64), min(10 if classes == 2 else 3, logits.shape[1])
    kept = torch.cat(
        [ectp[labels == label].mean(0).topk(per_class).indices for label in labels.unique()]
    ).unique()
    logits = logits[:, kept]
    mixture, loss = fit(logits, concepts[:, kept])

    with torch.no_grad():
        posterior = mixture(logits).softmax(-1)
        members = posterior * functional.one_hot(posterior.argmax(1), posterior.shape[1])
        weights = (members / members.sum(0).clamp(min=1e-12)).T
        keywords = kept[(weights @ expected_change(mixture, logits, 64)).topk(min(5, len(kept))).indices]
        consistency = 1 - torch.special.entr(weights @ functional.one_hot(predictions, classes).float()).sum(
            1
        ) / math.log(classes)
        compactness = (weights @ functional.normalize(logits)).norm(dim=1)
        informativeness = (1 - torch.exp(-members.sum(0) / 10)) * (consistency + (1 + compactness) / 2) / 2
    rank: Int[Tensor, " slices"] = informativeness.argsort(descending=True).argsort()
    return {"assignment": rank[posterior.argmax(1)], "keywords": keywords, "concepts": kept, "loss": loss}


if __name__ == "__main__":
    np.savetxt(sys.argv[2], discover(np.load(sys.argv[1]))["assignment"], fmt="%d")
