"""Merges the two tables. A figure that they differ on is decided by a correction, or else is unknown."""

from __future__ import annotations

import re
from copy import deepcopy
from dataclasses import dataclass, field, replace

from price_corrections import Corrections
from price_model import (
    HOURS,
    STANDARD,
    UNKNOWN,
    Figure,
    Model,
    Provider,
    Rate,
    Sheet,
    Source,
    agree,
    conditions,
    either,
    under,
)

VERTEX = "google-vertex"
DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")
MAIN_RATES = ("input_mtok", "output_mtok")
# Each share of the tokens that is billed at another rate if it has none of its own.
WHOLES = {
    **{f"input_{medium}_mtok": "input_mtok" for medium in ("audio", "image", "video")},
    **{f"output_{medium}_mtok": "output_mtok" for medium in ("audio", "image", "video", "reasoning")},
    **{f"cache_{medium}_read_mtok": "cache_read_mtok" for medium in ("audio", "image", "video")},
}
# Bedrock's prices with no region are those of these regions.
HOME_REGIONS = ("us-east", "us-west")
# A profile's own price is that of every region that is not listed for it.
PROFILES = ("apac.", "au.", "ca.", "eu.", "global.", "in.", "jp.", "regional.")


@dataclass
class Merger:
    corrections: Corrections
    today: str
    # The two figures of each difference that nothing decides, by provider and model.
    undecided: dict[tuple[str, str], dict[Figure, tuple[Rate, Rate]]] = field(default_factory=dict)

    def merge(self, first: Source, second: Source) -> list[Provider]:
        """`first` is genai-prices, whose rules for matching names are kept, and `second` is LiteLLM."""
        # genai-prices has one provider for the Gemini API and Vertex AI.
        known = first.providers | {VERTEX: replace(first.providers["google"], id=VERTEX, api_pattern=None)}
        providers = []
        for name in sorted(known.keys() | second.providers.keys()):
            own = known.get(name, Provider(name))
            listed = second.providers.get(name, Provider(name)).models
            provider = self.provider(own, [known[maker] for maker in own.fallbacks], listed)
            self.corrections.set_prices(provider, self.today)
            for model in provider.models:
                for sheet in model.sheets.values():
                    add_unknown_overlaps(sheet)
                keep_to_listed_regions(model, self.today)
            if provider.models:
                providers.append(provider)
        return providers

    def provider(self, own: Provider, makers: list[Provider], listed: list[Model]) -> Provider:
        base = deepcopy(own)
        names: dict[str, list[Model]] = {}
        added: dict[str, Model] = {}
        for theirs in sorted(listed, key=lambda model: model.id):
            if ours := base.find(theirs.id) or resold(base, makers, theirs.id):
                names.setdefault(ours.id, []).append(theirs)
            elif not theirs.is_off_peak:
                model = self.model(own.id, replace(theirs, sheets={self.today: {}}), theirs)
                undated = added.get(DATE.sub("", model.id))
                if undated and is_part_of(model, undated):
                    undated.match = either(undated.match, model.match)
                else:
                    added[model.id] = model
        apart: list[Model] = []
        kept: list[Model] = []
        for ours in base.models:
            # A rule can cover names with several prices. The entry takes that of its own name, or of one that agrees.
            ranked = sorted(names.get(ours.id, []), key=lambda it: (it.id != ours.id.lower(), differs(ours, it)))
            merged = [self.model(own.id, ours, theirs) for theirs in ranked]
            is_about_entry = ranked and (ranked[0].id == ours.id.lower() or not differs(ours, ranked[0]))
            entry = merged[0] if is_about_entry else ours
            for theirs, model in zip(ranked, merged, strict=True):
                has_own_dispute = (own.id, theirs.id) in self.undecided and model.sheets != entry.sheets
                if has_own_dispute or not is_part_of(model, entry):
                    apart.append(replace(model, id=theirs.id, match=theirs.match))
            kept.append(entry)
        # An id of genai-prices need not be a name that its own rule matches, and no two entries may share an id.
        taken = {model.id.lower() for model in kept}
        return replace(base, models=[*apart, *kept, *(model for model in added.values() if model.id not in taken)])

    def model(self, provider: str, ours: Model, theirs: Model) -> Model:
        sheets: dict[str, Sheet] = {}
        for day in sorted(ours.sheets.keys() | theirs.sheets.keys()):
            first = ours.on(day)
            second = without_needless_shares(aligned(theirs.on(day), first), first, ours.id)
            first, second = self.decided(provider, theirs.id, first, second)
            sheet = self.with_whole_variants(provider, ours.id, second | first, first)
            if sheet not in list(sheets.values())[-1:]:
                sheets[day] = sheet
        return replace(ours, sheets=sheets, multipliers=[])

    def decided(self, provider: str, name: str, first: Sheet, second: Sheet) -> tuple[Sheet, Sheet]:
        """The two sheets, with no difference left between them."""
        found = differences(first, second)
        if found and (table := self.corrections.trusted_table(provider, name)):
            return (first, overruled(second, first)) if table == "genai-prices" else (overruled(first, second), second)
        settled: Sheet = {}
        for figure, pair in found.items():
            table = self.corrections.trusted_table(provider, name, figure)
            settled[figure] = UNKNOWN if table is None else pair[table == "LiteLLM"]
            if table is None:
                self.undecided.setdefault((provider, name), {}).setdefault(figure, pair)
        if UNKNOWN in (settled.get(Figure(STANDARD, key)) for key in MAIN_RATES):
            # A table that may be wrong about the main rates may be as wrong about those that it alone has.
            settled |= {figure: UNKNOWN for figure in [*first, *second] if figure not in first or figure not in second}
        return first | settled, second | settled

    def with_whole_variants(self, provider: str, model: str, sheet: Sheet, first: Sheet) -> Sheet:
        """A variant takes the standard rate where it has none. genai-prices means that, and LiteLLM does not."""
        standard = under(sheet, STANDARD)
        whole = dict(standard)
        for when in conditions(sheet):
            rates = under(sheet, when)
            if when == STANDARD or when[0][0] == HOURS:
                whole |= rates
                continue
            is_ours = when in conditions(first)
            factor = self.corrections.factor(provider, model, when)
            if not is_ours and factor and when[0][0] != "region" and is_multiple(rates, standard, factor):
                continue
            for figure, rate in standard.items():
                own = figure._replace(when=when)
                is_inherited = is_ours and figure in first and agree(first[figure], rate)
                # A variant's own rate for short inputs says nothing of long ones.
                if figure.key.endswith("_mtok") and (not is_inherited or own._replace(above=0) in rates):
                    rates.setdefault(own, 0 if rate == 0 else UNKNOWN)
            whole |= {it: rate for it, rate in rates.items() if Figure(STANDARD, it.key) in standard or it in first}
        return whole


def overruled(sheet: Sheet, trusted: Sheet) -> Sheet:
    """What is left of a wrong table's figures: its fees, and that a share of the tokens has a rate of its own."""
    lone = (it for it in under(sheet, STANDARD) if it not in trusted and not it.above)
    return {figure: UNKNOWN if figure.key.endswith("_mtok") else sheet[figure] for figure in lone}


def resold(provider: Provider, makers: list[Provider], name: str) -> Model | None:
    """Gives a reseller an entry of its own, with the maker's names and standard rates for tokens and time."""
    model = next((model for maker in makers if (model := maker.find(name))), None)
    if model is None or any(model.id == other.id for other in provider.models):
        return None
    sheets = {
        day: {figure: rate for figure, rate in under(sheet, STANDARD).items() if "searches" not in figure.key}
        for day, sheet in model.sheets.items()
    }
    provider.models.append(replace(model, sheets=sheets))
    return provider.models[-1]


def aligned(sheet: Sheet, other: Sheet) -> Sheet:
    """One table says "above 199,999" where the other says "from 200,000"."""
    starts = {figure.above + 1: figure.above for figure in other if figure.above}
    return {figure._replace(above=starts.get(figure.above, figure.above)): rate for figure, rate in sheet.items()}


def without_needless_shares(sheet: Sheet, other: Sheet, model: str) -> Sheet:
    """Leaves out a share's rate if it only repeats that of its whole. The crate wants those of embeddings and audio."""
    if "audio" in model or Figure(STANDARD, "output_mtok") not in sheet:
        return sheet
    needless = {
        key
        for key, whole in WHOLES.items()
        if Figure(STANDARD, key) not in other and sheet.get(Figure(STANDARD, key)) == sheet.get(Figure(STANDARD, whole))
    }
    for medium in ("audio", "image", "video"):
        heard, cached = f"input_{medium}_mtok", f"cache_{medium}_read_mtok"
        if heard not in needless and Figure(STANDARD, heard) in sheet | other:
            needless.discard(cached)
        elif cached not in needless and Figure(STANDARD, cached) in sheet | other:
            needless.discard(heard)
    return {figure: rate for figure, rate in sheet.items() if figure.key not in needless}


def differences(first: Sheet, second: Sheet) -> dict[Figure, tuple[Rate, Rate]]:
    """A rate with no tier holds for any input. LiteLLM often leaves out the tiers of all but its main rates."""
    found = {}
    for figure in first | second:
        is_main = figure.when == STANDARD and figure.key in MAIN_RATES
        ours, theirs = rate_at(first, figure), rate_at(second, figure) if is_main else second.get(figure)
        if ours is not None and theirs is not None and not agree(ours, theirs):
            found[figure] = (ours, theirs)
    return found


def rate_at(sheet: Sheet, figure: Figure) -> Rate | None:
    reached = [it for it in sheet if it[:2] == figure[:2] and it.above <= figure.above]
    return sheet[max(reached)] if reached else None


def differs(ours: Model, theirs: Model) -> bool:
    return any(differences(sheet, aligned(theirs.on(day), sheet)) for day, sheet in ours.sheets.items())


def is_part_of(model: Model, other: Model) -> bool:
    """Whether `other` has all of this model's figures, so that one entry serves for both."""
    for day in model.sheets.keys() | other.sheets.keys():
        sheet = other.on(day)
        for figure, rate in model.on(day).items():
            is_gap = rate == UNKNOWN and figure.when != STANDARD and figure not in sheet
            if not is_gap and (figure not in sheet or not agree(rate, sheet[figure])):
                return False
    return True


def is_multiple(rates: Sheet, standard: Sheet, factor: float) -> bool:
    bases = ((rate, standard.get(figure._replace(when=STANDARD), UNKNOWN)) for figure, rate in rates.items())
    return all(base != UNKNOWN and agree(rate, base * factor) for rate, base in bases)


def add_unknown_overlaps(sheet: Sheet) -> None:
    """The format wants a rate for the overlap of any two shares that have one, and for the whole of each share."""
    keys = {figure.key for figure in under(sheet, STANDARD)}
    wanted = {WHOLES[key] for key in keys & WHOLES.keys()}
    wanted |= {"cache_write_mtok"} if keys & {"cache_write_1h_mtok", "cache_write_12h_mtok"} else set()
    for medium in ("audio", "image", "video"):
        if f"cache_{medium}_read_mtok" in keys:
            wanted.add(f"input_{medium}_mtok")
        if f"input_{medium}_mtok" in keys | wanted:
            uses = (use for use in ("read", "write", "write_1h") if f"cache_{use}_mtok" in keys | wanted)
            wanted |= {f"cache_{medium}_{use}_mtok" for use in uses}
        if {f"output_{medium}_mtok", "output_reasoning_mtok"} <= keys:
            wanted.add(f"output_{medium}_reasoning_mtok")
    sheet |= {Figure(STANDARD, key): UNKNOWN for key in sorted(wanted - keys)}


def keep_to_listed_regions(model: Model, today: str) -> None:
    """A model whose rates differ between Bedrock's commercial regions has none in a region that is not listed."""
    sheet = model.on(today)
    regions = [when for when in conditions(sheet) if when and when[0][0] == "region" and "gov" not in when[0][1]]
    same = [when for when in regions if is_multiple(under(sheet, when), under(sheet, STANDARD), 1)]
    if same != regions and not model.id.startswith(PROFILES):
        model.multipliers = [{"when": {"region": region}, "factor": 1} for region in HOME_REGIONS]
        model.multipliers.append({"when": {"region": ""}})
