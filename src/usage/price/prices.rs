use std::{fs, path::Path, str::FromStr};

use crate::model::ConfigError;

/// The price table: the crate's snapshot, overridden by any prices that you load. Clones share the loaded prices.
///
/// Give it to [`Config::prices`](crate::Config::prices), and load into it at any time. It never downloads anything.
/// See `docs/billing.md` for the file.
///
/// ```
/// use tower_genai::{Config, usage::Prices};
///
/// let prices = Prices::new();
/// let config = Config::new().prices(prices.clone());
/// # if cfg!(feature = "prices") {
/// prices.load(r#"[{"id": "openai", "models": [{"id": "gpt-5", "prices": {"input_mtok": 1, "output_mtok": 8}}]}]"#)?;
/// # }
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Prices {
    #[cfg(feature = "prices")]
    pub(super) table: std::sync::Arc<super::table::Table>,
}

impl Prices {
    /// The snapshot alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads JSON in place of what was loaded before. A model that it lacks keeps the snapshot's price.
    ///
    /// # Errors
    ///
    /// The data is not valid, or the feature `prices` is off. The prices in use then stay as they are.
    pub fn load(&self, json: impl AsRef<[u8]>) -> Result<(), ConfigError> {
        self.replace(json.as_ref()).map_err(|problem| ConfigError::new("prices", problem))
    }

    /// As [`load`](Self::load), from a file.
    ///
    /// # Errors
    ///
    /// As for `load`, or the file cannot be read.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        let path = path.as_ref();
        let loaded = fs::read(path).map_err(|error| error.to_string()).and_then(|json| self.replace(&json));
        loaded.map_err(|problem| ConfigError::new("prices", format!("{}: {problem}", path.display())))
    }

    fn replace(&self, _json: &[u8]) -> Result<(), String> {
        #[cfg(feature = "prices")]
        return self.table.load(_json);
        #[cfg(not(feature = "prices"))]
        Err("price data needs tower-genai's feature `prices`".to_owned())
    }
}

/// Loads the file at a path, as `TOWER_GENAI_PRICES` does.
impl FromStr for Prices {
    type Err = ConfigError;

    fn from_str(path: &str) -> Result<Self, ConfigError> {
        let prices = Self::new();
        prices.load_file(path).map(|()| prices)
    }
}

crate::model::opaque_debug!(Prices);
