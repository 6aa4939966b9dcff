"""Reads YAML with every scalar as typed, so that the site `NO` or `010` does not turn into False or 8."""

from pathlib import Path
from typing import Any

import yaml

from drol import limits
from drol.errors import ConfigError

_MAX_VALUES = 200_000  # after aliases are expanded


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > limits.MAX_CONFIG_BYTES:
        raise ConfigError(f"{path.name} is larger than the limit of {limits.MAX_CONFIG_BYTES:,} bytes.")
    budget = iter(range(_MAX_VALUES))

    def build(node: yaml.Node | None) -> Any:
        if next(budget, None) is None:
            raise ConfigError(f"{path.name} expands to more than the limit of {_MAX_VALUES:,} values.")
        if node is None or isinstance(node, yaml.ScalarNode):
            return None if node is None or node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        mapping: dict[str, Any] = {}
        for name, value in node.value:
            if str(name.value) in mapping:
                raise ConfigError(f"{path.name}, line {name.start_mark.line + 1}: key {name.value!r} appears twice.")
            mapping[str(name.value)] = build(value)
        return mapping

    try:
        return build(yaml.compose(path.read_bytes(), yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path.name}, line {line}: not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"{path.name} is not YAML in UTF-8, or is nested too deeply.") from None


def typed(value: Any) -> Any:
    """Give numbers and booleans their types, for settings that have no declared type."""
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    for convert in (int, float):
        try:
            return convert(value)
        except (TypeError, ValueError):
            continue
    return {"true": True, "false": False}.get(str(value).lower(), value)
