"""Reads `price_corrections.toml`, and applies the figures that it sets."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from price_model import STANDARD, Condition, Figure, Json, Model, Provider, either

KINDS = ("decision", "price", "multiplier", "unmeasured_fee")


@dataclass
class Corrections:
    entries: dict[str, list[Json]]
    used: list[Json] = field(default_factory=list)

    @staticmethod
    def read(path: Path) -> Corrections:
        entries = tomllib.loads(path.read_text(encoding="utf-8"))
        for kind, listed in entries.items():
            for entry in listed:
                if kind not in KINDS or not {"providers", "source", "date"} <= entry.keys():
                    raise SystemExit(f"{path}: each of {KINDS} needs `providers`, `source` and `date`: {kind} {entry}")
                if kind == "decision" and entry.get("use") not in ("genai-prices", "LiteLLM"):
                    raise SystemExit(f"{path}: `use` must be genai-prices or LiteLLM: {entry}")
        return Corrections(entries)

    def of(self, kind: str, provider: str) -> list[Json]:
        return [entry for entry in self.entries.get(kind, []) if provider in entry["providers"]]

    def trusted_table(self, provider: str, name: str, figure: Figure | None = None) -> str | None:
        """The table to believe about one figure of a model, or about all of them."""
        for entry in self.of("decision", provider):
            applies = is_among(str(figure), entry.get("rates", [])) if figure else "rates" not in entry
            if applies and is_among(name, entry["models"]):
                self.used.append(entry)
                return str(entry["use"])
        return None

    def set_prices(self, provider: Provider, today: str) -> None:
        for entry in self.of("price", provider.id):
            ids = {model.id.lower() for model in provider.models}
            new = [name for name in entry["models"] if entry.get("is_new") and name not in ids]
            provider.models[:0] = [Model(name, {"equals": name}, {today: {}}) for name in new]
            for model in provider.models:
                if is_among(model.id, new if entry.get("is_new") else entry["models"]):
                    self.used.append(entry)
                    correct(model, entry)

    def multipliers(self, provider: str) -> list[Json]:
        names = ("when", "models", "factor", "excludes_cache_reads")
        return [{name: row[name] for name in names if name in row} for row in self.of("multiplier", provider)]

    def factor(self, provider: str, model: str, when: Condition) -> float | None:
        """The factor that the crate would put on all of a model's token rates, if it had none for this condition."""
        for row in self.multipliers(provider):
            ((key, value),) = row["when"].items()
            applies = len(when) == 1 and when[0][0] == key and when[0][1].startswith(value)
            if applies and model.lower().startswith(tuple(row.get("models", [""]))):
                return None if row.get("excludes_cache_reads") else row.get("factor")
        return None

    def unused(self) -> list[Json]:
        return [it for kind in ("decision", "price") for it in self.entries.get(kind, []) if it not in self.used]


def correct(model: Model, entry: Json) -> None:
    for sheet in model.sheets.values():
        sheet |= {Figure(STANDARD, key): rate for key, rate in entry.get("rates", {}).items()}
    for alias in entry.get("aliases", []):
        model.match = either(model.match, {"equals": alias})
    model.peaks_on_weekdays_only |= entry.get("peaks_on_weekdays_only", False)


def is_among(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
