"""Reads the figures of the installed genai-prices package."""

from __future__ import annotations

import dataclasses
from datetime import date, time
from decimal import Decimal
from importlib.metadata import distribution
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ModelPrice
from price_model import HOURS, STANDARD, Condition, Figure, Json, Model, Provider, Sheet, Source

PACKAGE = "genai-prices"


def read(today: str) -> Source:
    package = distribution(PACKAGE)
    licence = package.read_text("licenses/LICENSE")
    if licence is None:
        raise SystemExit(f"{PACKAGE} {package.version} has no licence file to credit")
    table = {
        provider.id: Provider(
            provider.id,
            provider.api_pattern,
            list(provider.fallback_model_providers or []),
            [model_of(fields(model, ("id", "match", "prices", "price_variants")), today) for model in provider.models],
        )
        for provider in providers
    }
    return Source(PACKAGE, package.version, "https://github.com/pydantic/genai-prices", licence, table)


def model_of(entry: Json, today: str) -> Model:
    """A call is always priced on the day that it is made, so the rates of past days are left out."""
    periods = entry["prices"] if isinstance(entry["prices"], list) else [{"prices": entry["prices"]}]
    variants = entry.get("price_variants", [])
    days = sorted({max(today, start_of(dated)) for dated in periods + variants})
    return Model(entry["id"], entry["match"], {day: sheet_on(day, periods, variants) for day in days})


def start_of(dated: Json) -> str:
    return str(dated.get("constraint", {}).get("start_date", ""))


def sheet_on(day: str, periods: list[Json], variants: list[Json]) -> Sheet:
    """The last period that holds counts, and the first variant that has a rate."""
    sheet: Sheet = {}
    for period in periods:
        if "start_time" in (constraint := period.get("constraint", {})):
            sheet |= figures(period["prices"], ((HOURS, f"{constraint['start_time']}-{constraint['end_time']}"),))
        elif start_of(period) <= day:
            sheet = figures(period["prices"], STANDARD)
    for variant in variants:
        if "start_time" in variant.get("constraint", {}):
            raise SystemExit(f"{PACKAGE} has a variant for part of a day, which this script cannot carry: {variant}")
        if start_of(variant) <= day:
            when = tuple(sorted(variant["when"].items()))
            sheet |= figures({key: it for key, it in variant["prices"].items() if (when, key, 0) not in sheet}, when)
    return sheet


def figures(prices: Json, when: Condition) -> Sheet:
    sheet: Sheet = {}
    for key, price in prices.items():
        if isinstance(price, dict):
            sheet[Figure(when, key)] = price["base"]
            sheet |= {Figure(when, key, tier["start"]): tier["price"] for tier in price["tiers"]}
        else:
            sheet[Figure(when, key)] = price
    return sheet


def fields(value: object, names: tuple[str, ...]) -> Json:
    """The fields that are set. Python's `or_` and `and_` lose their underscore."""
    return {name.rstrip("_"): plain(field) for name in names if (field := getattr(value, name)) is not None}


def plain(value: object) -> Json | list[Any] | str | float:
    match value:
        case str() | int():
            return value
        case Decimal():
            return float(value)
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
        case list():
            return [plain(item) for item in value]
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case ModelPrice():
            return fields(value, tuple(name for name in vars(value) if not name.startswith("_")))
        case _ if dataclasses.is_dataclass(value):
            return fields(value, tuple(field.name for field in dataclasses.fields(value)))
    raise TypeError(f"{PACKAGE} has a value of a new type: {value!r}")
