"""What reading a log found, and what it did about it."""

from dataclasses import dataclass, field


@dataclass
class Summary:
    """The counts of one log. Those by model are about the requests that were kept.

    Attributes:
        n_requests: The requests that were kept.
        n_calls: All calls in the log; None if it has a row for each request.
        calls_left_out, requests_left_out: How many were left out, by reason.
        n_unpaired_failures: The cheap models' failed calls among those left out.
        n_repeats: The calls that were passed over for another to the same model.
        n_reworded: The requests whose calls share an id, but not their content.
        failed, unscored: By model, the calls that failed, and the others that have no score.
        cost_sources: By model, where the costs of its calls came from.
    """

    reference: str | None
    n_requests: int = 0
    n_calls: int | None = None
    calls_left_out: dict[str, int] = field(default_factory=dict)
    requests_left_out: dict[str, int] = field(default_factory=dict)
    n_unpaired_failures: int = 0
    n_repeats: int = 0
    n_reworded: int = 0
    failed: dict[str, int] = field(default_factory=dict)
    unscored: dict[str, int] = field(default_factory=dict)
    cost_sources: dict[str, str] = field(default_factory=dict)

    def describe(self) -> str:
        """Return a line for each thing that a user should know; none for a complete table."""
        lines = []
        if self.n_calls is not None:
            paired = _count(self.n_requests, "request")
            lines.append(f"Paired {paired} from {_count(self.n_calls, 'call')}.")
        for noun, reasons in (("call", self.calls_left_out), ("request", self.requests_left_out)):
            lines += [f"Left out {_count(n, noun)} {reason}." for reason, n in reasons.items()]
        if self.n_unpaired_failures:
            failures = _count(self.n_unpaired_failures, "failed call")
            lines.append(
                f"Among those left out: {failures} to a cheap model. If the log records failures "
                "differently, that flatters the model, so pair the calls by a request_id."
            )
        if self.n_repeats:
            lines.append(f"Passed over {_count(self.n_repeats, 'repeated call')}.")
        if self.n_reworded:
            reworded = _count(self.n_reworded, "request")
            lines.append(f"In {reworded} the calls differ. The gate reads the reference's.")
        lines += map(self._describe_gaps, self.failed | self.unscored)
        lines += [f"Costs of {model}: {source}." for model, source in self.cost_sources.items()]
        return "\n".join(lines)

    def _describe_gaps(self, model: str) -> str:
        gaps = {
            "calls failed": self.failed.get(model),
            "scores are empty": self.unscored.get(model),
        }
        found = " and ".join(
            f"{n:,} of {self.n_requests:,} {what}" for what, n in gaps.items() if n
        )
        if model == self.reference:
            return f"{model}: {found}. They count as its best, and so against the cheap model."
        return f"{model}: {found}. They count against the cheap model."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
