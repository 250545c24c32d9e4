"""Extracts the public names of the HTTP API and the command line, as sorted lists of strings."""

import re

from .program import run_lamella

COMMANDS = ["serve", "analyze", "analyse", "evaluate", "dataset", "models", "worker", "completions"]


def list_schema_members(schema, schemas):
    """Yields a schema's property names and enum values, including those of its combinators."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    yield from (f"value {value}" for value in schema.get("enum", []))
    for name, property_schema in schema.get("properties", {}).items():
        yield f"property {name}"
        # A referenced schema is listed under its own name.
        if "$ref" not in property_schema and "properties" in property_schema:
            yield from (
                f"property {name} {member}"
                for member in list_schema_members(property_schema, schemas)
            )
    for combinator in ("allOf", "anyOf", "oneOf"):
        for subschema in schema.get(combinator, []):
            yield from list_schema_members(subschema, schemas)


def list_api_names(openapi):
    names, schemas = set(), openapi["components"]["schemas"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            names.add(f"{route} operation {operation['operationId']}")
            for parameter in operation.get("parameters", []):
                names.add(f"{route} {parameter['in']} parameter {parameter['name']}")
    for name, schema in schemas.items():
        names.add(f"schema {name}")
        names.update(f"schema {name} {member}" for member in list_schema_members(schema, schemas))
    return sorted(names)


def list_command_line_names():
    """Each flag is listed alone, and again with its environment variable if it has one."""
    names = set()
    for command in [[], *([name] for name in COMMANDS)]:
        prefix, long_flag = " ".join(["lamella", *command]), None
        for line in run_lamella(*command, "--help").stdout.splitlines():
            if match := re.match(r"  (?:(-\w), |    )(--[\w-]+)", line):
                long_flag = match[2]
                names.update(f"{prefix} {flag}" for flag in match.groups() if flag)
            if match := re.search(r"\[env: (\w+)", line):
                names.add(f"{prefix} {long_flag} ${match[1]}")
    return sorted(names)
