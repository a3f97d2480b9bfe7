"""The API's OpenAPI description, generated from its questions' types."""

from importlib.metadata import version
from typing import Any, get_type_hints

import msgspec

from fairtide.views.web.api import QUESTIONS, Download, Problem, Question

_Schema = dict[str, Any]

_PROBLEMS = {
    "400": "A parameter is unknown, malformed or out of bounds.",
    "404": "Nothing has that name. `near` lists names like it.",
    "409": "Several have that name. Each of `near` names just one.",
    "500": "The log or the store can't be read.",
    "503": "Redis can't be reached, or there is no round yet.",
}
_CSV = {"description": "A file.", "content": {"text/csv": {"schema": {"type": "string"}}}}
_INTRODUCTION = (
    "Read-only. Each answer is of one whole round, which its `stamp` names. Times are milliseconds "
    "since 1970. Amounts in strings are Kubernetes quantities; in numbers they count cores, bytes "
    "or devices, and thousandths of a core for batch-cpu."
)


def describe() -> _Schema:
    results = [get_type_hints(question.answer)["return"] for question in QUESTIONS]
    (problem, *references), schemas = msgspec.json.schema_components(
        [Problem, *results, *QUESTIONS], ref_template="#/components/schemas/{name}"
    )
    del schemas[Download.__name__]
    paths = {
        question.path: {"get": _operation(question, schemas.pop(question.__name__), result)}
        for question, result in zip(QUESTIONS, references, strict=False)
    }
    problems = {status: _response(text, problem) for status, text in _PROBLEMS.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fairtide", "version": version("fairtide"), "description": _INTRODUCTION},
        "paths": paths,
        "components": {"schemas": schemas, "responses": problems},
    }


def _operation(question: type[Question], asked: _Schema, result: _Schema) -> _Schema:
    parameters = [
        {"name": name, "in": "query", "required": name in asked["required"], "schema": schema}
        for name, schema in asked["properties"].items()
    ]
    problems = {status: {"$ref": f"#/components/responses/{status}"} for status in _PROBLEMS}
    return {
        "operationId": "get" + question.__name__.removeprefix("Ask"),
        "summary": asked["description"],
        "parameters": parameters,
        "responses": {
            "200": _CSV
            if result["$ref"].endswith(Download.__name__)
            else _response("The answer.", result),
            **problems,
        },
    }


def _response(description: str, schema: _Schema) -> _Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
