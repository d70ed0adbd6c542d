"""A policy as the proxy uses it: on requests, with an upstream for each of its models."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gatewise.core.errors import InputError
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.endpoint import ChatKind, Endpoint
from gatewise.io.model_names import match_model
from gatewise.runtime.policy import Policy, Step

# A log of plain prompts does not show what came with them, so the user says which traits did.
_TRAITS: dict[ChatKind, tuple[str, ...]] = {
    "system": ("system",),
    "tools": ("tools", "tool_choice"),
    "conversations": ("conversation",),
    "settings": ("response_format", "schema", "reasoning_effort", "thinking", "verbosity", "n"),
}

Confidences = Mapping[str, float | None]


@dataclass(frozen=True)
class ChatPolicy:
    """Its methods call each model by its endpoint's name.

    Attributes:
        names: For each of the policy's models that may answer, the name of its endpoint.
        also_route: What came with the prompts, if the policy was fitted on prompts alone.
        reach: The last turn of a conversation that the certificate covers.
    """

    policy: Policy
    names: Mapping[str, str]
    also_route: Collection[ChatKind] = ()
    reach: float = math.inf

    @classmethod
    def learned(cls, policy: Policy, reach: int) -> Self:
        """Wrap a policy of the gateway's own, whose models are named after their endpoints."""
        return cls(policy, {name: name for name in policy.names}, reach=reach)

    @classmethod
    def of_file(
        cls, policy: Policy, endpoints: Sequence[Endpoint], also_route: Collection[ChatKind]
    ) -> Self:
        """Pair a fitted file's models with `endpoints`, which end with the reference's."""
        inputs = [c for c in policy.schema.columns if c.name not in policy.confidence_columns]
        if [column.kind for column in inputs] != ["text"] or not policy.routes:
            raise InputError(
                "The proxy needs a router that reads the prompt or the request, and at most the "
                f"models' confidences besides. This one reads {policy.feature_names}."
            )
        *cheap, reference = policy.used_names
        found = {name: _endpoint_for(name, endpoints[:-1], policy) for name in cheap}
        found[reference] = _endpoint_for(reference, endpoints[-1:], policy)
        for model in (policy.models[position] for position in policy.asked):
            if model.confidence is not None and found[model.name].confidence in (None, "none"):
                raise InputError(
                    f"The router reads the confidence of {model.name!r}. Say with "
                    f"{found[model.name].setting.format('confidence')} how its log made that from "
                    "log-probabilities: mean, sum, min or probability."
                )
        return cls(policy, {name: endpoint.name for name, endpoint in found.items()}, also_route)

    def row_of(self, request: Request) -> dict[str, Any] | None:
        """Return the row that the gate scores, or None for a request unlike any in calibration."""
        chat, schema = request.chat, self.policy.schema
        column = schema.columns[schema.text_positions[0]]
        if chat is None:
            return None
        if column.chat is not None:
            return {column.name: request.body} if column.covers(chat) else None
        allowed = {trait for kind in self.also_route for trait in _TRAITS[kind]}
        is_plain = chat.traits.keys() <= allowed and chat.prompt.strip()
        is_covered = is_plain and column.covers_length(len(chat.prompt))
        return {column.name: chat.prompt} if is_covered else None

    def step(self, row: dict[str, Any], confidences: Confidences) -> Step:
        """Name the next model to ask, given the confidences of those that have answered."""
        model, final = self.policy.step(row, self._by_model(confidences))
        return Step(self.names[model], final)

    def cells(self, row: dict[str, Any], confidences: Confidences) -> list[Any]:
        """Return a row with its confidences, in the order of the policy's columns."""
        return self.policy.row_with(row, self._by_model(confidences))

    def _by_model(self, confidences: Confidences) -> Confidences:
        return {m: confidences[name] for m, name in self.names.items() if name in confidences}


def _endpoint_for(model: str, endpoints: Sequence[Endpoint], policy: Policy) -> Endpoint:
    if policy.task.reference is None and len(endpoints) == 1:  # the log named no models
        return endpoints[0]
    served = {endpoint.logged_as or endpoint.model: endpoint for endpoint in endpoints}
    if (name := match_model(model, tuple(served))) is None:
        raise InputError(
            f"The router was certified for the model {model!r}, and in its place is "
            f"{' or '.join(map(repr, served))}. If they are the same model, set "
            f"{endpoints[0].setting.format('logged_as')} to {model!r}."
        )
    return served[name]
