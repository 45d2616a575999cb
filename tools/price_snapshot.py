"""Merge the prices of genai-prices and LiteLLM into one price file, with figures and no prose.

    pip install -r tools/requirements.txt
    pip download --no-deps --dest wheels litellm==1.116.0
    python tools/price_snapshot.py --litellm wheels/litellm-*.whl --date 2027-01-04 \\
        --output src/usage/price/table/snapshot.json

The output is the crate's own snapshot, or a newer table for `TOWER_GENAI_PRICES`. The script prints what has changed
since the file was last written, and each difference that `price_corrections.toml` does not decide.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import price_file
import read_genai_prices
import read_litellm
from price_corrections import Corrections
from price_merge import Merger
from price_model import Json

CORRECTIONS = Path(__file__).with_name("price_corrections.toml")


def entries(text: str) -> dict[str, Json]:
    providers = json.loads(text)["providers"]
    return {f"{provider['id']} {model['id']}": model for provider in providers for model in provider["models"]}


def changes(old: dict[str, Json], new: dict[str, Json]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield f"{'added' if name in new else 'removed'}: {name}"
        elif parts := [part for part in old[name] | new[name] if old[name].get(part) != new[name].get(part)]:
            prices = f" {old[name]['prices']} -> {new[name]['prices']}" if "prices" in parts else ""
            yield f"changed: {name}: {', '.join(parts)}{prices}"


def open_questions(merger: Merger) -> Iterator[str]:
    for (provider, model), figures in merger.undecided.items():
        pairs = "; ".join(f"{figure} {ours} or {theirs}" for figure, (ours, theirs) in figures.items())
        yield f"undecided: {provider} {model}: {pairs}"
    for entry in merger.corrections.unused():
        yield f"unused correction: {entry['providers']} {entry['models']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--litellm", type=Path, required=True, help="LiteLLM's wheel, which need not be installed")
    parser.add_argument("--date", type=date.fromisoformat, required=True, help="a day on which both were the newest")
    parser.add_argument("--output", type=Path, required=True, help="the file to write")
    arguments = parser.parse_args()
    today = arguments.date.isoformat()
    sources = [read_genai_prices.read(today), read_litellm.read(arguments.litellm, today)]
    merger = Merger(Corrections.read(CORRECTIONS), today)
    text = price_file.text(sources, today, merger.merge(*sources), merger.corrections)
    new = entries(text)
    old = entries(arguments.output.read_text(encoding="utf-8")) if arguments.output.exists() else new
    arguments.output.write_text(text, encoding="utf-8")
    for line in [*changes(old, new), *open_questions(merger)]:
        print(line)
    print(f"{len(new)} models; {len(merger.undecided)} names have an undecided rate (genai-prices' figure is first)")


if __name__ == "__main__":
    main()
