//! The file as a whole.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::source::MAX_POLICY_SIZE;
use crate::{
    BandwidthRule, BreakerRule, ConcurrencyRule, FilePath, Gateway, HeaderName, JwtTable, List,
    Located, MockRule, Network, OneOrMore, PolicyError, RateRule, Route, Secret, Share, ShedRule,
    SourceFile, Time,
};

/// The keys that must stand above the first table: below it, TOML makes them keys of that table.
pub(crate) const TOP_LEVEL_KEYS: [&str; 4] =
    ["trusted_proxies", "client_ip_header", "ungrouped_networks", "exempt"];

table! {
    /// A tower-weir policy.
    #[derive(Default)]
    #[serde(default)]
    pub struct PolicyFile {
        /// The proxies whose forwarding header is believed: addresses or networks.
        pub trusted_proxies: List<Network>,
        /// The header in which those proxies name the client. Default: `X-Forwarded-For`.
        pub client_ip_header: Option<Located<HeaderName>>,
        /// IPv6 networks in which each address is a client of its own, in place of each /64.
        pub ungrouped_networks: List<Network>,
        /// Requests that no rule applies to.
        pub exempt: Located<List<Exemption>>,
        /// Where shared rate limits keep their counts.
        pub redis: Option<Located<Redis>>,
        /// How the bearer tokens that `jwt:` keys read are verified.
        pub jwt: Option<Located<JwtTable>>,
        /// Limits on requests in a span of time.
        pub rate_limit: Vec<Located<RateRule>>,
        /// Limits on bytes a second.
        pub bandwidth: Vec<Located<BandwidthRule>>,
        /// Limits on requests in flight.
        pub concurrency: Vec<Located<ConcurrencyRule>>,
        /// Adaptive protection from overload.
        pub load_shed: Vec<Located<ShedRule>>,
        /// Breakers that stop calls to what keeps failing.
        pub circuit_breaker: Vec<Located<BreakerRule>>,
        /// Webhooks that hear of trouble.
        pub alert: Vec<Located<Alert>>,
        /// How the gateway listens. The library ignores it.
        pub gateway: Located<Gateway>,
        /// Where the gateway sends requests: the first that matches wins. The library ignores them.
        pub route: Vec<Located<Route>>,
        /// Answers that a mock gives: the first that matches wins.
        pub mock: Vec<Located<MockRule>>,
        /// The text that this was read from.
        #[serde(skip)]
        pub source: SourceFile,
    }
}

impl PolicyFile {
    /// Reads a file, and checks each key and value by itself. `PolicyLayer::check` finds the rest.
    ///
    /// ```no_run
    /// # use tower_weir_config::PolicyFile;
    /// let file = PolicyFile::read("weir.toml")?;
    /// println!("{} rate limits", file.rate_limit.len());
    /// # Ok::<(), tower_weir_config::PolicyError>(())
    /// ```
    pub fn read(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::parse(SourceFile::read(path.as_ref(), MAX_POLICY_SIZE)?)
    }

    /// Like [`read`](Self::read), but a blank file is a mistake. A reload uses this, since an
    /// editor empties a file before it writes it.
    pub fn read_non_empty(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::non_empty(SourceFile::read(path.as_ref(), MAX_POLICY_SIZE)?)
    }

    /// Parses text that is to replace a running policy. Blank text is a mistake.
    pub fn parse_non_empty(text: &str) -> Result<Self, PolicyError> {
        Self::non_empty(SourceFile::new(text))
    }

    /// The files that its rules are built from. A policy that failed may load once one changes.
    pub fn referenced_files(&self) -> Vec<PathBuf> {
        let callers = self.rate_limit.iter().filter_map(|rule| rule.callers.as_ref());
        let keys = self.jwt.iter().filter_map(|jwt| jwt.key_file());
        callers.chain(keys).map(|path| self.source.resolve(path)).collect()
    }

    fn non_empty(source: SourceFile) -> Result<Self, PolicyError> {
        if source.is_blank() {
            return Err(
                source.error_overall("is empty; for a policy with no rules, leave a comment in it")
            );
        }
        Self::parse(source)
    }

    fn parse(source: SourceFile) -> Result<Self, PolicyError> {
        let file = source.parse()?;
        Ok(Self { source, ..file })
    }
}

impl FromStr for PolicyFile {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Self::parse(SourceFile::new(text))
    }
}

table! {
    /// Requests that pass uncounted: those from `client_ip`, and those that match the other keys.
    pub struct Exemption: Match {
        /// Clients' addresses or networks.
        #[serde(default)]
        pub client_ip: List<Network>,
    }
}

table! {
    /// The Redis or Valkey that shared rate limits use.
    pub struct Redis {
        /// Such as `redis://127.0.0.1:6379`. A list gives the seeds of a Cluster, or Sentinels.
        pub url: OneOrMore<Secret>,
        /// The name of the primary. The URLs are then those of Sentinels.
        pub sentinel: Option<String>,
        /// The user that Sentinels know.
        pub sentinel_username: Option<String>,
        /// The password of the Sentinels.
        pub sentinel_password: Option<Secret>,
        /// A PEM file of the authorities to trust, in place of the system's.
        pub ca_certificates: Option<FilePath>,
        /// A PEM file of the certificate chain to show.
        pub client_certificate: Option<FilePath>,
        /// A PEM file of that certificate's key.
        pub client_key: Option<FilePath>,
        /// What every key in Redis starts with.
        pub prefix: Option<String>,
        /// The longest that a request waits for Redis.
        pub timeout: Option<Time>,
        /// The most decisions that may wait for Redis.
        pub max_pending: Option<usize>,
        /// What shared limits do while Redis is away. Default: `local`.
        pub on_outage: Option<OnOutage>,
        /// The number of instances to assume until Redis has told it.
        pub instances: Option<u32>,
    }
}

words! {
    /// What a shared limit does while Redis is away.
    pub struct OnOutage(tower_weir_rate::shared::OnOutage) {
        Local = "local",
        Allow = "allow",
        Refuse = "refuse",
    }
}

table! {
    /// A webhook that hears when trouble starts and ends.
    pub struct Alert {
        /// Where to post.
        pub url: Secret,
        /// What to post. Default: `json`.
        pub format: Option<AlertFormat>,
        /// Alerts when a rule refuses more than this share of its requests. Default: a half.
        pub refused_share: Option<Share>,
    }
}

/// Unchecked text, in a build that sends no alerts.
#[cfg(not(any(test, feature = "monitor")))]
pub type AlertFormat = String;

#[cfg(any(test, feature = "monitor"))]
words! {
    /// The shape of a webhook's body.
    pub struct AlertFormat(tower_weir_monitor::WebhookFormat) {
        Json = "json",
        Alertmanager = "alertmanager",
        Slack = "slack",
    }
}
