"""Writes providers as a price file, with one model a line so that a new snapshot gives a readable diff."""

from __future__ import annotations

import json

from price_corrections import Corrections
from price_model import HOURS, STANDARD, Json, Model, Provider, Rate, Sheet, Source, conditions, under


def text(sources: list[Source], today: str, providers: list[Provider], corrections: Corrections) -> str:
    credits = [{"name": it.name, "version": it.version, "url": it.url, "license": it.license} for it in sources]
    head = {"source": "list-prices", "date": today, "credits": credits}
    return with_list(head, "providers", [provider_text(provider, corrections) for provider in providers]) + "\n"


def provider_text(provider: Provider, corrections: Corrections) -> str:
    head = {
        "id": provider.id,
        "api_pattern": provider.api_pattern,
        "fallback_model_providers": provider.fallbacks,
        "multipliers": corrections.multipliers(provider.id),
        "unmeasured_fees": [name for it in corrections.of("unmeasured_fee", provider.id) for name in it["models"]],
    }
    lines = [compact(entry(model)) for model in provider.models]
    return with_list({name: value for name, value in head.items() if value}, "models", lines)


def entry(model: Model) -> Json:
    periods: list[Json] = []
    variants: list[Json] = []
    before: Sheet = {}
    for day, sheet in model.sheets.items():
        dated = {"constraint": {"start_date": day}} if periods else {}
        if not periods or under(sheet, STANDARD) != under(before, STANDARD):
            periods.append(dated | {"prices": prices(under(sheet, STANDARD))})
        begun = []
        # Of two variants that hold, the crate takes the later, and only a tier has a factor to put on top.
        for when in sorted(conditions(sheet), key=lambda when: "region" in dict(when)):
            rates = {"prices": prices(under(sheet, when))}
            if hours := dict(when).get(HOURS):
                if len(model.sheets) > 1:
                    raise SystemExit(f"{model.id}: the format cannot give the rates of some hours a first day")
                start, end = hours.split("-")
                weekdays = {"weekdays_only": True} if model.peaks_on_weekdays_only else {}
                periods.append({"constraint": {"start_time": start, "end_time": end}} | weekdays | rates)
            elif when != STANDARD and under(sheet, when) != under(before, when):
                begun.append({"when": dict(when)} | dated | rates)
        variants[:0] = begun
        before = sheet
    written = {"id": model.id, "match": model.match, "prices": periods if len(periods) > 1 else periods[0]["prices"]}
    more = {"price_variants": variants, "multipliers": model.multipliers}
    return written | {name: value for name, value in more.items() if value}


def prices(sheet: Sheet) -> Json:
    written: Json = {}
    for key in sorted({figure.key for figure in sheet}):
        rates = {figure.above: number(rate) for figure, rate in sheet.items() if figure.key == key}
        base = rates.pop(0, "unknown")
        tiers = [{"start": start, "price": rate} for start, rate in sorted(rates.items())]
        written[key] = {"base": base, "tiers": tiers} if any(rate != base for rate in rates.values()) else base
    return written


def number(rate: Rate) -> Rate:
    return int(rate) if isinstance(rate, float) and rate.is_integer() else rate


def with_list(head: Json, name: str, lines: list[str]) -> str:
    entries = ",\n".join(lines)
    return f'{compact(head)[:-1]},"{name}":[\n{entries}\n]}}'


def compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"))
