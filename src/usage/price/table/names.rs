//! The names by which the table knows a call's provider and model.

use std::{borrow::Cow, iter, sync::Arc};

use super::catalog::Catalog;
use crate::{
    model::{CallFacts, Operation},
    usage::price::Billed,
};

/// Our provider names, where the table has others.
const TABLE_IDS: &[(&str, &str)] = &[
    ("aws.bedrock", "aws"),
    ("azure.ai.openai", "azure"),
    ("azure.ai.inference", "azure"),
    ("gcp.gemini", "google"),
    ("gcp.vertex_ai", "google-vertex"),
    ("gcp.gen_ai", "google"),
    ("github_copilot", "github-copilot"),
    ("moonshot_ai", "moonshotai"),
    ("x_ai", "x-ai"),
];

/// Hosts that do not charge their provider's prices: the provider, the end of the host's name, and the id that it has
/// instead. The snapshot has only the first of these ids. The others bill by subscription, by the machine or in yuan.
const OTHER_SELLERS: &[(&str, &str, &str)] = &[
    ("zai", "bigmodel.cn", "zhipuai"),
    ("openai", "chatgpt.com", "chatgpt"),
    ("gcp.gen_ai", "cloudcode-pa.googleapis.com", "code-assist"),
    ("azure.ai.inference", "github.ai", "github-models"),
    ("azure.ai.inference", "inference.ml.azure.com", "azure-ml"),
    ("moonshot_ai", "kimi.com", "kimi"),
    ("dashscope", "dashscope.aliyuncs.com", "dashscope-china"),
];

pub(super) fn table_id(name: &str) -> String {
    let name = name.trim().to_lowercase();
    TABLE_IDS.iter().find(|row| row.0 == name).map_or(name, |row| row.1.to_owned())
}

/// The ids under which a provider's prices may be. Prices for `google` hold on Vertex AI unless it has its own.
pub(super) fn with_parent(id: &str) -> impl Iterator<Item = &str> {
    iter::once(id).chain(id.strip_suffix("-vertex"))
}

/// Whom a call is paid to.
#[derive(Clone, Copy, Hash)]
pub(super) struct Seller<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) host: Option<&'a str>,
    pub(super) routed_to: Option<&'a str>,
}

impl<'a> Seller<'a> {
    pub(super) fn of(CallFacts { destination, request, .. }: &'a CallFacts) -> Self {
        // A self-hosted model speaks OpenAI's format without being billed at its rates.
        let name = match destination.is_named.then_some(&*destination.provider) {
            // The table lists OpenAI's rates for decisions as those of another provider.
            Some("openai") if request.operation == Operation::Decide => Some("openai-decisions"),
            name => name,
        };
        // Hugging Face's router takes the company from the path, or from the end of the model's name.
        let in_name = || Some(request.model.as_deref()?.rsplit_once(':')?.1);
        let routed_to = destination.routed_to.as_deref().map(|in_path| in_name().unwrap_or(in_path));
        Self { name, host: destination.address.as_deref(), routed_to }
    }

    /// The provider's id in these catalogs.
    pub(super) fn id(self, catalogs: &[&Arc<Catalog>]) -> Option<String> {
        let host = self.host.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
        let is_under =
            |domain: &str| host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with(['.', '-']));
        if let Some((.., id)) =
            OTHER_SELLERS.iter().find(|&&(name, domain, _)| self.name == Some(name) && is_under(domain))
        {
            return Some((*id).to_owned());
        }
        let named = self.name.map(|name| match self.routed_to {
            Some(company) => table_id(&format!("{name}_{company}")),
            None => table_id(name),
        });
        let named = named.filter(|id| catalogs.iter().any(|catalog| catalog.providers.contains_key(id)));
        named.or_else(|| catalogs.iter().find_map(|catalog| catalog.provider_at(&host)).map(String::from))
    }
}

/// The name to look up. It is never that of a model other than the one that did the work.
pub(super) fn model<'a>(billed: &Billed<'a>) -> Cow<'a, str> {
    match billed.requested_model {
        Some(asked_for) if billed.provider == "aws.bedrock" && !billed.model.is_empty() => {
            on_bedrock(asked_for, billed.model)
        }
        Some(asked_for) if billed.provider == "huggingface" && asked_for.contains(':') => {
            asked_for.split(':').next().unwrap_or_default().into()
        }
        _ => billed.model.strip_prefix("models/").unwrap_or(billed.model).into(),
    }
}

/// Whether a reply's name is the requested one in another spelling, or with a date or a context's size added.
pub(super) fn is_same_model(asked_for: &str, answered: &str) -> bool {
    fn words(name: &str) -> impl Iterator<Item = &str> {
        let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
        let words = name.rsplit('/').next().unwrap_or(name).split(['-', '.', '_', ':', '@']);
        let words = words.map(move |word| word.strip_prefix('v').filter(|it| is_number(it)).unwrap_or(word));
        let mut is_dated = false;
        words.filter(move |word| {
            is_dated |= word.starts_with("20") && matches!(word.len(), 4 | 8) && is_number(word);
            !(*word == "0" || (is_dated && is_number(word)) || word.strip_suffix('k').is_some_and(is_number))
        })
    }
    words(asked_for).count() == words(answered).count()
        && iter::zip(words(asked_for), words(answered)).all(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// Bedrock's price depends on the profile, which only the request names: a reply has the maker's name for the model.
fn on_bedrock<'a>(asked_for: &'a str, answered: &'a str) -> Cow<'a, str> {
    let (kind, id) = asked_for.rsplit_once('/').filter(|_| asked_for.starts_with("arn:")).unwrap_or(("", asked_for));
    if kind.ends_with("prompt-router") {
        return answered.into();
    }
    // The ARN of an application's profile, or of provisioned capacity, does not say which rates it has.
    let is_opaque = !(kind.is_empty() || kind.ends_with(":inference-profile") || kind.ends_with(":foundation-model"));
    let is_version = |rest: &str| rest.is_empty() || ["-v", ":", "-20"].iter().any(|start| rest.starts_with(start));
    let is_named = answered == asked_for || id.split_once(answered).is_some_and(|(_, rest)| is_version(rest));
    // The maker's name for the model follows the profile and the maker.
    if is_opaque || is_named || id.match_indices('.').any(|(dot, _)| is_same_model(&id[dot + 1..], answered)) {
        return id.into();
    }
    // Another model took over, under the same profile.
    match id.strip_prefix("global.").and_then(|id| id.split_once('.')) {
        Some((maker, _)) if !answered.starts_with("global.") => {
            let bare = answered.strip_prefix(maker).and_then(|rest| rest.strip_prefix('.')).unwrap_or(answered);
            format!("global.{maker}.{bare}").into()
        }
        _ => answered.into(),
    }
}
