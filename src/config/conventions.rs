use std::str::FromStr;

use super::env;
use crate::model::ConfigError;

/// The names that attributes and metrics go by. See [`Config::conventions`](crate::Config::conventions).
///
/// `TOWER_GENAI_CONVENTIONS` takes `genai`, `genai-1.41` and `openinference`, alone or as `genai,openinference`.
/// See `docs/reference.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conventions {
    gen_ai: Option<Version>,
    pub(crate) openinference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    Current,
    V1_41,
}

impl Conventions {
    /// The OpenTelemetry GenAI conventions v0.1.0. The default.
    pub const GEN_AI: Self = Self { gen_ai: Some(Version::Current), openinference: false };
    /// The GenAI names of semantic conventions v1.41, which older backends and dashboards read.
    pub const GEN_AI_V1_41: Self = Self { gen_ai: Some(Version::V1_41), openinference: false };
    /// OpenInference in place of `gen_ai.*` on spans. It defines no metrics, so those keep GenAI's names.
    pub const OPENINFERENCE: Self = Self { gen_ai: None, openinference: true };

    /// Adds OpenInference's attributes to the same spans.
    #[must_use]
    pub const fn and_openinference(self) -> Self {
        Self { openinference: true, ..self }
    }

    pub(crate) fn has_gen_ai(self) -> bool {
        self.gen_ai.is_some()
    }

    pub(crate) fn is_v1_41(self) -> bool {
        self.gen_ai == Some(Version::V1_41)
    }

    /// For metrics and events, which only GenAI defines.
    pub(crate) fn gen_ai_only(self) -> Self {
        Self { gen_ai: self.gen_ai.or(Some(Version::Current)), openinference: false }
    }
}

impl Default for Conventions {
    fn default() -> Self {
        Self::GEN_AI
    }
}

impl FromStr for Conventions {
    type Err = ConfigError;

    fn from_str(list: &str) -> Result<Self, ConfigError> {
        let words =
            [("genai", Self::GEN_AI), ("genai-1.41", Self::GEN_AI_V1_41), ("openinference", Self::OPENINFERENCE)];
        let mut all = Self { gen_ai: None, openinference: false };
        for word in list.trim().trim_end_matches(',').split(',') {
            let one = env::choose("conventions", word, &words)?;
            if all.gen_ai.zip(one.gen_ai).is_some_and(|(first, second)| first != second) {
                return Err(ConfigError::new("conventions", "genai and genai-1.41 exclude each other"));
            }
            all = Self { gen_ai: all.gen_ai.or(one.gen_ai), openinference: all.openinference || one.openinference };
        }
        Ok(all)
    }
}
