"""A model's rates in a form in which two tables can be compared, figure by figure."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple, TypeAlias

Json: TypeAlias = dict[str, Any]
Condition: TypeAlias = tuple[tuple[str, str], ...]

UNKNOWN: Final = "unknown"
STANDARD: Final[Condition] = ()
# The key of the condition under which the rates of part of a day are kept.
HOURS: Final = "hours"


class Figure(NamedTuple):
    """Which rate: its condition, its name in the price file, and the input above which it applies."""

    when: Condition
    key: str
    above: int = 0

    def __str__(self) -> str:
        return " ".join([*(value for _, value in self.when), self.key, *([f">{self.above}"] if self.above else [])])


Rate: TypeAlias = float | Literal["unknown"]
Sheet: TypeAlias = dict[Figure, Rate]


@dataclass
class Model:
    id: str
    match: Json
    # The rates by the day on which they begin. The first day is the snapshot's own.
    sheets: dict[str, Sheet]
    # Whether the standard rates are those of the cheap hours alone.
    is_off_peak: bool = False
    peaks_on_weekdays_only: bool = False
    multipliers: list[Json] = field(default_factory=list)

    def on(self, day: str) -> Sheet:
        return self.sheets[max(start for start in self.sheets if start <= day)]

    def answers_to(self, name: str) -> bool:
        return matches(self.match, name.lower())


@dataclass
class Provider:
    id: str
    api_pattern: str | None = None
    fallbacks: list[str] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)

    def find(self, name: str) -> Model | None:
        return next((model for model in self.models if model.answers_to(name)), None)


@dataclass
class Source:
    name: str
    version: str
    url: str
    license: str
    providers: dict[str, Provider]


def matches(rule: Json, name: str) -> bool:
    ((kind, value),) = rule.items()
    match kind:
        case "or":
            return any(matches(part, name) for part in value)
        case "and":
            return all(matches(part, name) for part in value)
        case "equals":
            return bool(name == value.lower())
        case "starts_with":
            return name.startswith(value.lower())
        case "ends_with":
            return name.endswith(value.lower())
        case "contains":
            return value.lower() in name
        case "regex":
            return re.search(value, name) is not None
    raise ValueError(f"a match rule of a new kind: {rule}")


def either(first: Json, second: Json) -> Json:
    return {"or": [*first.get("or", [first]), second]}


def agree(first: Rate, second: Rate) -> bool:
    """The tables round differently, so figures within a hundredth of each other are the same figure."""
    if first == UNKNOWN or second == UNKNOWN:
        return first == second
    return abs(first - second) <= 0.01 * max(first, second)


def conditions(sheet: Sheet) -> list[Condition]:
    return list(dict.fromkeys(figure.when for figure in sheet))


def under(sheet: Sheet, when: Condition) -> Sheet:
    return {figure: rate for figure, rate in sheet.items() if figure.when == when}
