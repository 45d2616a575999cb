use std::{
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use super::ConfigError;

/// A list of hosts: whole names, `*.suffix` patterns and IP addresses, each with an optional port. Parse one from text.
///
/// ```
/// use tower_genai::Hosts;
///
/// let hosts: Hosts = "gateway:4000, *.svc.cluster.local, [::1]".parse()?;
/// assert!(hosts.contains("Search.svc.cluster.local", Some(80)));
/// assert!(!hosts.contains("gateway", Some(443)));
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    pattern: Pattern,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Name(String),
    /// With its leading dot, so that it matches whole labels only.
    Suffix(String),
    Address(IpAddr),
}

impl Hosts {
    /// Whether the list has this host. Letter case and a final dot do not matter.
    pub fn contains(&self, host: &str, port: Option<u16>) -> bool {
        self.0.iter().any(|entry| (entry.port.is_none() || entry.port == port) && entry.pattern.matches(host))
    }

    /// Whether the list has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(other.0.iter().filter(|entry| !self.0.contains(entry))).cloned().collect())
    }
}

impl Pattern {
    fn matches(&self, host: &str) -> bool {
        let host = host.strip_suffix('.').unwrap_or(host);
        match self {
            Self::Name(name) => host.eq_ignore_ascii_case(name),
            Self::Suffix(suffix) => {
                host.len() > suffix.len()
                    && host.as_bytes()[host.len() - suffix.len()..].eq_ignore_ascii_case(suffix.as_bytes())
            }
            Self::Address(address) => without_brackets(host).parse() == Ok(*address),
        }
    }
}

/// URLs put an IPv6 address in brackets.
pub(crate) fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// A host as `server.address` spells it.
pub(crate) fn server_address(host: &str) -> Arc<str> {
    without_brackets(host).to_ascii_lowercase().into()
}

impl FromStr for Hosts {
    type Err = ConfigError;

    /// Reads entries separated by commas or white space.
    fn from_str(list: &str) -> Result<Self, ConfigError> {
        let entries = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        entries
            .map(|entry| Entry::parse(entry).map_err(|problem| ConfigError::new("hosts", problem)))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Entry {
    fn parse(entry: &str) -> Result<Self, String> {
        if entry.contains(['/', '@', '?']) {
            // Not quoted: a URL can hold a password.
            return Err("an entry is a URL; give its host alone, as in `gateway.internal:4000`".to_owned());
        }
        if let Ok(address) = without_brackets(entry).parse::<Ipv6Addr>() {
            return Ok(Self { pattern: Pattern::Address(address.into()), port: None });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| format!("{entry:?} has no valid port"))?)),
            None => (entry, None),
        };
        let host = host.strip_suffix('.').unwrap_or(host);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
        };
        let pattern = match (without_brackets(host).parse(), host.strip_prefix("*.")) {
            (Ok(address), _) => Pattern::Address(address),
            (_, Some(suffix)) if suffix.split('.').all(is_label) => Pattern::Suffix(format!(".{suffix}")),
            _ if host.split('.').all(is_label) => Pattern::Name(host.to_owned()),
            _ => return Err(format!("{entry:?} is not a host name, a `*.suffix` or an IP address")),
        };
        Ok(Self { pattern, port })
    }
}
