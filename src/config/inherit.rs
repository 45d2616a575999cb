//! How the settings of a call come from the choices of its layer, of the levels and scopes above, and of the process.

use std::{
    ops::Deref,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{Config, ContentMode, Settings, settings::Choices};

pub(super) static INSTALLED: OnceLock<(Choices, Settings)> = OnceLock::new();
static FROM_ENV: LazyLock<Settings> = LazyLock::new(|| {
    let (settings, errors) = Settings::from_env();
    for error in errors {
        settings.warn(&format!("{error}; its safest value is used"));
    }
    settings
});
static SOME_LEVEL_LISTENS: AtomicBool = AtomicBool::new(false);
static SOME_LEVEL_CAPTURES: AtomicBool = AtomicBool::new(false);

/// `None` follows the process, so that the common case touches no reference count.
#[derive(Clone, Default)]
pub(crate) struct SharedSettings(Option<Arc<Chosen>>);

struct Chosen {
    choices: Choices,
    /// What [`Config::from_env`] read. Otherwise the process's environment applies.
    environment: Option<Arc<Settings>>,
    /// The settings that these come to before any are installed, and afterwards.
    resolved: [OnceLock<Settings>; 2],
}

impl Deref for SharedSettings {
    type Target = Settings;

    #[inline]
    fn deref(&self) -> &Settings {
        match &self.0 {
            Some(own) => own.settings(),
            None => INSTALLED.get().map_or_else(|| &*FROM_ENV, |(_, settings)| settings),
        }
    }
}

impl Chosen {
    fn settings(&self) -> &Settings {
        let installed = INSTALLED.get();
        self.resolved[usize::from(installed.is_some())].get_or_init(|| match installed {
            Some((of_process, usual)) => self.choices.or(of_process).over(self.environment.as_deref().unwrap_or(usual)),
            None => self.choices.over(self.environment.as_deref().unwrap_or_else(|| &FROM_ENV)),
        })
    }
}

impl SharedSettings {
    pub(super) fn new(choices: Choices, environment: Option<Arc<Settings>>) -> Self {
        Self(Some(Arc::new(Chosen { choices, environment, resolved: Default::default() })))
    }

    pub(super) fn choices(&self) -> Option<&Choices> {
        self.0.as_ref().map(|own| &own.choices)
    }

    pub(super) fn with(&self, choose: impl FnOnce(&mut Choices)) -> Self {
        let mut choices = self.choices().cloned().unwrap_or_default();
        choose(&mut choices);
        Self::new(choices, self.0.as_ref().and_then(|own| own.environment.clone()))
    }

    pub(crate) fn follows_process(&self) -> bool {
        self.0.is_none()
    }

    fn opts_out_of_content(&self) -> bool {
        self.choices().is_some_and(|choices| choices.content == Some(ContentMode::NoContent))
    }

    /// These settings, with no content if the levels and scopes that passed down `other` forbid it.
    pub(crate) fn with_opt_out_of(self, other: &Self) -> Self {
        if other.opts_out_of_content() && !self.opts_out_of_content() {
            return self.with(|choices| choices.content = Some(ContentMode::NoContent));
        }
        self
    }

    fn or(&self, other: &Self) -> Self {
        match (&self.0, other.choices()) {
            (Some(own), Some(others)) if !own.choices.cover(others) => {
                Self::new(own.choices.or(others), own.environment.clone())
            }
            (Some(_), _) => self.clone(),
            (None, _) => other.clone(),
        }
    }
}

impl Config {
    /// These settings, with the chosen ones of `other` where they have no choice of their own.
    pub(crate) fn or(&self, other: &Self) -> Self {
        Self(self.0.or(&other.0))
    }

    /// The settings of a layer that has this `Config`, beneath levels and scopes that passed down `inherited`.
    #[inline]
    pub(crate) fn beneath(&self, inherited: &SharedSettings) -> SharedSettings {
        if inherited.follows_process() { self.0.clone() } else { self.0.or(inherited).with_opt_out_of(inherited) }
    }

    pub(crate) fn opts_out_of_content(&self) -> bool {
        self.0.opts_out_of_content()
    }

    /// What a level or a scope that has this `Config` passes down, unless that is just what it inherited.
    pub(crate) fn pass_down(&self, inherited: &SharedSettings) -> Option<SharedSettings> {
        let (choices, own) = (self.0.choices().filter(|choices| !Choices::default().cover(choices))?, &*self.0);
        let has_provider = own.tracer.is_some() || own.meter_provider.is_some() || own.logger.is_some();
        if own.asks_for_counting() || (own.enabled && (has_provider || choices.enabled.is_some())) {
            note_level_listens();
        }
        if choices.content.is_some_and(|mode| mode != ContentMode::NoContent) {
            set(&SOME_LEVEL_CAPTURES);
        }
        // Only choices pass down, and not the environment that `from_env` read.
        Some(match self.0.0.as_ref()?.environment {
            Some(_) => Self(SharedSettings::new(choices.clone(), None)).beneath(inherited),
            None => self.beneath(inherited),
        })
    }
}

/// Whether any level or scope of this process has a budget, or has passed down a provider, a hook or a request to count.
///
/// Beneath a `Buffer`, a layer learns its caller's settings only after the request is gone. It reads the request
/// ahead only in a process where those settings could want it.
pub(crate) fn some_level_listens() -> bool {
    SOME_LEVEL_LISTENS.load(Relaxed)
}

pub(crate) fn note_level_listens() {
    set(&SOME_LEVEL_LISTENS);
}

/// As [`some_level_listens`], for content capture.
pub(crate) fn some_level_captures() -> bool {
    SOME_LEVEL_CAPTURES.load(Relaxed)
}

/// Reads before it writes, so that threads do not contend for a flag that is set already.
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
