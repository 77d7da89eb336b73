"""Progress lines on stderr, for audits that are large enough to keep someone waiting."""

import math
import sys
import time
from typing import Any

LARGE = 2_000_000


class Progress:
    def __init__(self, concept_logits: Any, shown: bool | None) -> None:
        values = math.prod(getattr(concept_logits, "shape", ()))
        self._shown = values >= LARGE if shown is None else shown
        self._start = time.monotonic()

    def __call__(self, stage: str) -> None:
        if self._shown:
            print(f"[{time.monotonic() - self._start:5.1f} s] {stage}", file=sys.stderr, flush=True)
