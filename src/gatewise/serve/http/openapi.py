"""Completing Litestar's OpenAPI description with what msgspec really takes and gives."""

from types import UnionType
from typing import Any, get_args

import msgspec
from litestar import Litestar

from gatewise.serve.messages import Failure

_JSON = "application/json"


def describe_bodies(app: Litestar) -> None:
    """Describe requests, replies and errors.

    Litestar sees no request bodies, since the handlers decode them. And it writes a label as
    `oneOf` integer and number, which no whole number satisfies.
    """
    document: Any = app.openapi_schema
    slots: list[tuple[dict[str, Any], Any]] = []

    def content(kind: Any) -> dict[str, Any]:
        kinds = get_args(kind) if type(kind) is UnionType else [kind]
        choices: list[tuple[dict[str, Any], Any]] = [({}, each) for each in kinds]
        slots.extend(choices)
        schemas = [schema for schema, _ in choices]
        return {_JSON: {"schema": {"anyOf": schemas} if len(schemas) > 1 else schemas[0]}}

    for route in app.routes:
        item = document.paths.get(route.path_format)
        for handler in getattr(route, "route_handlers", ()) if item else ():
            if not handler.include_in_schema:
                continue
            operation, reply = item.post or item.get, handler.parsed_fn_signature.return_type
            if "body" in handler.opt:
                operation.request_body = {"required": True, "content": content(handler.opt["body"])}
            if not reply.is_subclass_of(str) and "relays" not in handler.opt:
                operation.responses["200"].content = content(reply.annotation)
            operation.responses.pop("400", None)
            operation.responses["default"] = {"description": "Error", "content": content(Failure)}
    schemas, document.components.schemas = msgspec.json.schema_components(
        [kind for _, kind in slots], ref_template="#/components/schemas/{name}"
    )
    for (slot, _), schema in zip(slots, schemas, strict=True):
        slot.update(schema)
