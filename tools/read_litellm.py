"""Reads the figures of LiteLLM's price file, from its wheel, for the providers that the crate knows."""

from __future__ import annotations

import json
import re
from pathlib import Path
from zipfile import ZipFile

from price_model import STANDARD, UNKNOWN, Condition, Figure, Json, Model, Provider, Sheet, Source, either, under

PRICE_FILE = "litellm/model_prices_and_context_window_backup.json"

# LiteLLM's providers and ours. If two of them list one name for the same provider of ours, the earlier counts.
PROVIDERS = {
    "ai21": "ai21",
    "anthropic": "anthropic",
    "azure": "azure",
    "azure_ai": "azure",
    "azure_text": "azure",
    "baseten": "baseten",
    "bedrock_converse": "aws",
    "bedrock": "aws",
    "bedrock_mantle": "aws",
    "cerebras": "cerebras",
    "cloudflare": "cloudflare",
    "cohere_chat": "cohere",
    "cohere": "cohere",
    "crusoe": "crusoe",
    "dashscope": "dashscope",
    "databricks": "databricks",
    "deepgram": "deepgram",
    "deepinfra": "deepinfra",
    "deepseek": "deepseek",
    "elevenlabs": "elevenlabs",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "github_copilot": "github-copilot",
    "groq": "groq",
    "heroku": "heroku",
    "jina_ai": "jina",
    "meta": "meta",
    "minimax": "minimax",
    "mistral": "mistral",
    "moonshot": "moonshotai",
    "nebius": "nebius",
    "novita": "novita",
    "openai": "openai",
    "openrouter": "openrouter",
    "ovhcloud": "ovhcloud",
    "perplexity": "perplexity",
    "sambanova": "sambanova",
    "snowflake": "snowflake",
    "text-completion-openai": "openai",
    "together_ai": "together",
    "typesafe": "typesafe",
    "vercel_ai_gateway": "vercel",
    "vertex_ai": "google-vertex",
    "voyage": "voyageai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x-ai",
    "zai": "zai",
}

TOKEN_RATES = {
    "input_cost_per_token": "input_mtok",
    "output_cost_per_token": "output_mtok",
    "cache_read_input_token_cost": "cache_read_mtok",
    "cache_creation_input_token_cost": "cache_write_mtok",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h_mtok",
    "cache_creation_input_token_cost_above_12hr": "cache_write_12h_mtok",
    "input_cost_per_audio_token": "input_audio_mtok",
    "input_cost_per_image_token": "input_image_mtok",
    "input_cost_per_video_token": "input_video_mtok",
    "cache_read_input_audio_token_cost": "cache_audio_read_mtok",
    "cache_read_input_image_token_cost": "cache_image_read_mtok",
    "output_cost_per_audio_token": "output_audio_mtok",
    "output_cost_per_image_token": "output_image_mtok",
    "output_cost_per_video_token": "output_video_mtok",
    "output_cost_per_reasoning_token": "output_reasoning_mtok",
}
CONDITIONS: dict[str | None, Condition] = {
    None: STANDARD,
    "batches": (("processing", "batch"),),
    "flex": (("service_tier", "flex"),),
    "priority": (("service_tier", "priority"),),
    "ultrafast": (("service_tier", "ultrafast"),),
}
FAST: Condition = (("service_tier", "fast"),)
FIELD = re.compile(r"(.+?)(?:_above_(\d+)k_tokens)?(?:_(batches|flex|priority|ultrafast))?")

# For a model with no token rates, by its mode: the field, our names for it, and how many units our rate is for.
UNIT_RATES = {
    "audio_transcription": ("input_cost_per_second", ("audio_hours", "input_audio_hours"), 3600),
    "audio_speech": ("input_cost_per_character", ("input_mchars",), 1e6),
    "image_generation": ("output_cost_per_image", ("output_images_kcount",), 1e3),
    "ocr": ("ocr_cost_per_page", ("input_document_kpages",), 1e3),
    "rerank": ("input_cost_per_query", ("rerank_searches_kcount",), 1e3),
    "video_generation": ("output_cost_per_second", ("output_video_hours",), 3600),
}
# Elsewhere the field for a search is a copy of the maker's fee, or a fee for each source.
CHARGE_FOR_EACH_SEARCH = ("anthropic", "google", "google-vertex", "openai")
# These put a size, a quality, a commitment or a kind of deployment before a slash. No reply shows those.
HAVE_PLAIN_NAMES = ("aws", "azure", "openai")
BEDROCK_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d")


def read(wheel: Path, today: str) -> Source:
    with ZipFile(wheel) as archive:
        entries: dict[str, Json] = json.loads(archive.read(PRICE_FILE))
        licence_file = next(name for name in archive.namelist() if name.endswith(".dist-info/licenses/LICENSE"))
        licence = archive.read(licence_file).decode()
    version = licence_file.removeprefix("litellm-").partition(".dist-info")[0]
    table: dict[str, Provider] = {}
    for provider_id in dict.fromkeys(PROVIDERS.values()):
        listed = [pair for theirs, ours in PROVIDERS.items() if ours == provider_id for pair in of(theirs, entries)]
        table[provider_id] = Provider(provider_id, models=models_of(provider_id, listed, today))
    # What comes before the MIT licence is about a folder that the price file is not in.
    return Source("LiteLLM", version, "https://github.com/BerriAI/litellm", licence[licence.index("MIT L") :], table)


def of(provider: str, entries: dict[str, Json]) -> list[tuple[str, Json]]:
    """A provider's entries by the name that its API has for them. `vertex_ai-language-models` is Vertex AI's."""
    return [
        (name.removeprefix(f"{provider}/").removeprefix("bedrock/").lower(), entry)
        for name, entry in entries.items()
        if provider in (listed := str(entry.get("litellm_provider")), listed.partition("-")[0])
    ]


def models_of(provider: str, listed: list[tuple[str, Json]], today: str) -> list[Model]:
    models: dict[str, Model] = {}
    for name, entry in listed:
        if name in models or (provider in HAVE_PLAIN_NAMES and "/" in name):
            continue
        sheets = {day: sheet_of(provider, fields) for day, fields in by_day(entry, today).items()}
        if sheets[today]:
            match = {"equals": name}
            if name.startswith("ft:"):
                match = either(match, {"starts_with": f"{name}:"})
            models[name] = Model(name, match, sheets, is_off_peak="off_peak_pricing" in entry)
    if provider == "aws":
        add_regions(models, listed, today)
    return list(models.values())


def add_regions(models: dict[str, Model], listed: list[tuple[str, Json]], today: str) -> None:
    for path, entry in listed:
        region, _, name = path.partition("/")
        if name not in models or not BEDROCK_REGION.fullmatch(region):
            continue
        when = (("region", region),)
        for day, sheet in models[name].sheets.items():
            if not under(sheet, when):
                rates = under(sheet_of("aws", by_day(entry, day)[day]), STANDARD)
                sheet |= {figure._replace(when=when): rate for figure, rate in rates.items()}


def by_day(entry: Json, today: str) -> dict[str, Json]:
    days = {today: entry}
    for change in sorted(entry.get("scheduled_pricing", []), key=lambda change: change["effective_at"]):
        entry = entry | change
        days[max(today, change["effective_at"][:10])] = entry
    return days


def sheet_of(provider: str, entry: Json) -> Sheet:
    entry = entry | entry.get("off_peak_pricing", {})
    sheet = token_rates(provider, entry)
    for tier in entry.get("tiered_pricing", []):
        start = int(tier["range"][0])
        sheet |= {figure._replace(above=start): rate for figure, rate in token_rates(provider, tier).items()}
    if Figure(STANDARD, "input_mtok") not in sheet:
        return {} if sheet else unit_rates(entry)
    # Such a model's output is all of one medium, whether or not a reply says so.
    if entry.get("mode") == "audio_speech":
        sheet = as_whole_output(sheet, "output_audio_mtok")
    elif Figure(STANDARD, "output_mtok") not in sheet:
        sheet = as_whole_output(sheet, "output_image_mtok")
    if provider == "openai":
        # Its priority tier has been renamed, and a reply can have either name.
        sheet |= {it._replace(when=FAST): rate for it, rate in under(sheet, CONDITIONS["priority"]).items()}
    fees = set(entry.get("search_context_cost_per_query", {}).values())
    if provider in CHARGE_FOR_EACH_SEARCH and len(fees) == 1 and (fee := fees.pop()):
        sheet[Figure(STANDARD, "web_searches_kcount")] = scaled(fee, 1e3)
    if fee := entry.get("input_cost_per_request"):
        sheet[Figure(STANDARD, "requests_kcount")] = scaled(fee, 1e3)
    return sheet


def token_rates(provider: str, entry: Json) -> Sheet:
    sheet: Sheet = {}
    for name, value in entry.items():
        found = FIELD.fullmatch(name)
        if not found or (key := TOKEN_RATES.get(found[1])) is None:
            continue
        # A zero mostly stands for a rate that nobody filled in. Bedrock's free cache writes are real.
        if value or (value == 0 and provider == "aws" and key == "cache_write_mtok"):
            figure = Figure(CONDITIONS[found[3]], key, int(found[2] or 0) * 1000)
            # No reply says whether a read was from a cache that the caller made, which has a rate of its own.
            is_ambiguous = (
                key == "cache_read_mtok" and entry.get("explicit_cache_read_input_token_cost", value) != value
            )
            sheet[figure] = UNKNOWN if is_ambiguous else scaled(value, 1e6)
    return sheet


def as_whole_output(sheet: Sheet, key: str) -> Sheet:
    whole = {figure._replace(key="output_mtok"): rate for figure, rate in sheet.items() if figure.key == key}
    return {figure: rate for figure, rate in sheet.items() if figure.key != key} | whole


def unit_rates(entry: Json) -> Sheet:
    field, keys, units = UNIT_RATES.get(entry.get("mode", ""), ("", (), 0))
    # The crate does not see a size or a resolution, so it can use only a rate that is the same for all of them.
    others = (name for name, value in entry.items() if "cost" in name and value and name != field)
    depends_on_more = entry.get("mode") in ("image_generation", "video_generation") and any(others)
    if not entry.get(field) or depends_on_more:
        return {}
    return {Figure(STANDARD, key): scaled(entry[field], units) for key in keys}


def scaled(rate: float, units: float) -> float:
    return float(f"{rate * units:.6g}")
