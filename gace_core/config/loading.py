"""Reads a YAML file and `--set` overrides into a `Config`, with messages that name the key."""

import copy
import difflib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import UNANSWERED
from gace_core.config.presets import PRESETS, overlaid
from gace_core.config.removed import REMOVED_KEYS
from gace_core.errors import InputError
from gace_core.storage import TABLE_PREFIX

MAX_CONFIG_BYTES = 100_000


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats key {key.value!r}")
            names.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Read a configuration. Each override is `key.path=value`, as after `--set`."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path}: a configuration has at most {MAX_CONFIG_BYTES:,} bytes")
        settings = yaml.load(path.read_bytes(), _StrictLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected the keys warehouse and impressions")
    for override in overrides:
        _apply(override, settings)
    return config_from(settings, path)


def config_from(settings: dict[str, Any], path: Path = Path("settings")) -> Config:
    """Relative paths start beside `path`, which messages name."""
    settings = copy.deepcopy(overlaid(PRESETS.get(str(settings.get("preset")), {}), settings))
    if keys := list(_unanswered(settings)):
        raise InputError(
            f"{path}: {', '.join(keys)} is still {UNANSWERED}. Answer the TO DO in that section."
        )
    _anchor_paths(settings, path.resolve().parent)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            key, cause = _explain(problem)
            problems.setdefault(key, []).append(cause)
        lines = [
            ": ".join(filter(None, [str(path), key, ", or ".join(causes)]))
            for key, causes in problems.items()
        ]
        raise InputError("\n".join(lines)) from None


def _unanswered(settings: Mapping[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in settings.items():
        if value == UNANSWERED:
            yield str(key)
        elif isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{inner}" for inner in _unanswered(value, depth - 1))


def section_type(parent: type[BaseModel], key: str) -> type[BaseModel] | None:
    """The class of the section under `key`, or None where it holds a plain value."""
    annotation = parent.model_fields[key].annotation
    for option in (annotation, *get_args(annotation)):
        if isinstance(option, type) and issubclass(option, BaseModel):
            return option
    return None


def _apply(override: str, settings: dict[str, Any]) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"--set {override}: expected key.path=value")
    *parents, leaf = key.strip().split(".")
    for name in parents:
        if settings.get(name) is None:
            settings[name] = {}
        settings = settings[name]
        if not isinstance(settings, dict):
            raise InputError(f"--set {override}: {name} has no keys under it")
    try:
        is_verbatim = leaf in ("path", "warehouse", "time_format", "decimal", "tag_separators")
        settings[leaf] = value if is_verbatim else yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise InputError(f"--set {override}: the value is not valid YAML") from None


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    if isinstance(path := settings.get("warehouse"), str | os.PathLike):
        path = os.fspath(path)
        settings["warehouse"] = storage.canonical(
            path if _names_its_place(path) else folder / Path(path).expanduser()
        )
    evaluation = settings.get("evaluation")
    vectors = evaluation.get("vectors") if isinstance(evaluation, dict) else None
    for section in [*settings.values(), *(vectors.values() if isinstance(vectors, dict) else [])]:
        path = section.get("path") if isinstance(section, dict) else None
        if isinstance(path, str) and _names_its_place(path):
            section["path"] = storage.canonical(path)
        elif isinstance(path, str):
            literal = folder / Path(path).expanduser()
            pattern = Path(glob.escape(str(folder))) / Path(path).expanduser()
            section["path"] = str(literal if literal.exists() else pattern)
    text = settings.get("text")
    if isinstance(text, dict) and isinstance(text.get("model"), str):
        local = folder / Path(text["model"]).expanduser()
        if local.is_dir():
            text["model"] = str(local.resolve())


def _names_its_place(path: str) -> bool:
    return path.startswith(TABLE_PREFIX) or bool(storage.URI.fullmatch(path))


def _explain(problem: Mapping[str, Any]) -> tuple[str, str]:
    section: type[BaseModel] = Config
    keys: list[str] = []
    for key in map(str, problem["loc"]):
        keys.append(key)
        if keys[:-1] == ["evaluation", "vectors"]:
            continue  # The user chooses this name.
        if key == "[key]":
            return ".".join(keys[:-1]), "a name has up to 40 small letters, digits, - and _"
        if len(keys) == 2 and (instead := REMOVED_KEYS.get((keys[0], key))):
            return ".".join(keys), f"this key has been removed, so delete it. Now {instead}."
        if key not in section.model_fields:
            nearest = difflib.get_close_matches(key.lower(), section.model_fields, 1, cutoff=0)
            return ".".join(keys), f"unknown key; the nearest known one is {nearest[0]!r}"
        inner = section_type(section, key)
        if inner is None:
            break
        section = inner
    return ".".join(keys), problem["msg"].removeprefix("Value error, ")
