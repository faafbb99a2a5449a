//! Settings. The shipped `config.toml` is the one statement of their names and defaults.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use super::people::GrantSettings;
use crate::cli::{Failure, about, files};
use crate::cluster::Address;
use crate::domain::agent::Secret;
use crate::domain::execution::Terms;
use crate::domain::guard::bundle::parse_duration;
use crate::domain::prices::{Price, Prices};
use crate::domain::spelling::suggest;
use crate::domain::zone::Zone;
use crate::engine::Options;
use crate::http::{Limits, McpServerSettings, ServerOptions};
use crate::memory::{MemoryBudget, machine_limit};
use crate::outbound::extractor::ExtractorOptions;
use crate::outbound::providers::ProviderSettings;
use crate::outbound::tls::Identity;

const DEFAULTS: &str = include_str!("../../../config.toml");
/// The settings that also answer to Rebuno's variables, by how their names begin.
const SHARED_WITH_REBUNO: [&str; 3] = ["dispatch_", "approval_timeout", "deadline_timeout"];
/// With less, the server itself would leave nothing for its work.
const LEAST_MEMORY_BYTES: usize = 64 << 20;
const USUAL_FILE: &str = "config.toml";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    #[serde(deserialize_with = "origin")]
    pub public_url: Option<String>,
    pub tls_cert_file: PathBuf,
    pub tls_key_file: PathBuf,
    pub data_dir: PathBuf,
    pub workers: u16,
    pub timezone: String,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    pub postgres_url: Secret,
    #[serde(deserialize_with = "origin")]
    pub advertise_url: Option<String>,
    #[serde(deserialize_with = "positive_span")]
    pub lease_duration: Duration,
    #[serde(deserialize_with = "span")]
    pub handover_timeout: Duration,
    pub postgres_snapshot_bytes: u64,
    pub postgres_allow_async_replicas: bool,
    pub max_body_bytes: NonZeroU32,
    pub max_json_depth: NonZeroUsize,
    pub max_tools_per_agent: usize,
    pub max_schema_bytes: usize,
    pub max_batch_items: usize,
    pub max_requests_in_flight: NonZeroUsize,
    pub max_unfolded_bytes: NonZeroUsize,
    pub max_connections: NonZeroUsize,
    pub client_timeout_seconds: NonZeroU32,
    #[serde(deserialize_with = "memory_limit")]
    pub max_memory_bytes: usize,
    pub run_memory_bytes: usize,
    pub store_cache_bytes: usize,
    pub unload_after_seconds: u32,
    pub retention_days: f64,
    pub wipe_after_seconds: u32,
    pub min_free_bytes: u64,
    pub webhook_timeout_seconds: NonZeroU32,
    pub execute_timeout_seconds: NonZeroU32,
    pub provider_timeout_seconds: NonZeroU32,
    pub max_output_tokens: NonZeroU32,
    pub max_provider_calls_in_flight: NonZeroU32,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub mcp_servers: BTreeMap<String, McpServerSettings>,
    pub prices: BTreeMap<String, Price>,
    pub oidc_issuer: String,
    pub oidc_client_id: String,
    pub oidc_client_secret: String,
    pub oidc_scopes: String,
    pub oidc_groups_claim: String,
    #[serde(deserialize_with = "positive_span")]
    pub session_lifetime: Duration,
    #[serde(deserialize_with = "span")]
    pub group_lifetime: Duration,
    pub people: BTreeMap<String, GrantSettings>,
    pub manifest: PathBuf,
    pub dispatch_max_attempts: NonZeroU32,
    pub dispatch_concurrency: NonZeroUsize,
    #[serde(deserialize_with = "positive_span")]
    pub dispatch_timeout: Duration,
    #[serde(deserialize_with = "positive_span")]
    pub dispatch_lease_timeout: Duration,
    #[serde(deserialize_with = "positive_span")]
    pub approval_timeout: Duration,
    #[serde(deserialize_with = "span")]
    pub deadline_timeout: Duration,
}

/// The dashboard's links begin at the root, so it cannot be served under a path.
fn origin<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(input)?;
    if text.is_empty() {
        return Ok(None);
    }
    let url =
        reqwest::Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let origin = url.and_then(|url| {
        let origin = url.origin().ascii_serialization();
        (url.as_str().strip_suffix('/') == Some(&origin)).then_some(origin)
    });
    let cure = "must be a URL with no path, such as \"https://checkrein.example.com\"";
    origin.map(Some).ok_or_else(|| D::Error::custom(cure))
}

fn memory_limit<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    match usize::deserialize(input)? {
        0 => Ok(machine_limit()),
        bytes @ LEAST_MEMORY_BYTES.. => Ok(bytes),
        _ => Err(D::Error::custom(format!("must be 0, or at least {LEAST_MEMORY_BYTES}"))),
    }
}

fn span<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(input)?;
    parse_duration(&text)
        .ok_or_else(|| D::Error::custom("must be a duration such as \"90s\" or \"1h30m\""))
}

fn positive_span<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let span = span(input)?;
    if span.as_millis() == 0 { Err(D::Error::custom("must be at least 1ms")) } else { Ok(span) }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl Config {
    /// The defaults, then the file, then the variables.
    pub fn load(file: Option<&Path>) -> Result<Self, Failure> {
        let mut settings: Table = DEFAULTS.parse()?;
        if let Some(file) = file.or(Some(Path::new(USUAL_FILE)).filter(|file| file.exists())) {
            for (name, value) in parse_file(&files::text(file)?).map_err(about(file))? {
                set(&mut settings, &name, value).map_err(about(file))?;
            }
        }
        for (name, default) in settings.clone() {
            let is_shared = SHARED_WITH_REBUNO.iter().any(|start| name.starts_with(start));
            for prefix in is_shared.then_some("REBUNO").into_iter().chain(["CHECKREIN"]) {
                let variable = format!("{prefix}_{}", name.to_uppercase());
                let Some(text) = std::env::var(&variable).ok().filter(|text| !text.is_empty())
                else {
                    continue;
                };
                let number = text.parse().ok().filter(|_| !default.is_str());
                let value = number.unwrap_or(Value::String(text));
                set(&mut settings, &name, value).map_err(|error| format!("{variable}: {error}"))?;
            }
        }
        Ok(settings.try_into()?)
    }

    pub fn engine_options(&self) -> Result<Options, Failure> {
        let retention = Duration::try_from_secs_f64(self.retention_days * 86_400.0)
            .map_err(|_| "`retention_days` must be a number of days, or 0 to keep every run")?;
        Ok(Options {
            timezone: self.timezone()?,
            terms: Terms {
                max_attempts: self.dispatch_max_attempts.get(),
                lease: self.dispatch_lease_timeout,
                approval_timeout: self.approval_timeout,
                deadline: Some(self.deadline_timeout).filter(|deadline| !deadline.is_zero()),
            },
            max_requests_in_flight: self.max_requests_in_flight.get(),
            memory: MemoryBudget::new(self.max_memory_bytes),
            max_unfolded_bytes: self.max_unfolded_bytes.get(),
            run_memory_bytes: self.run_memory_bytes,
            store_cache_bytes: self.store_cache_bytes,
            unload_after: Duration::from_secs(self.unload_after_seconds.into()),
            retention: Some(retention).filter(|retention| !retention.is_zero()),
            wipe_after: Duration::from_secs(self.wipe_after_seconds.into()),
            min_free_bytes: self.min_free_bytes,
            prices: Arc::new(Prices::default().with(self.prices.clone())),
            mapping: self.mapping()?,
            ..Options::default()
        }
        .within_memory())
    }

    /// The setting, or else the address that the server came to listen on.
    pub fn public_url(&self, listening: SocketAddr) -> String {
        match &self.public_url {
            Some(url) => url.clone(),
            None if listening.ip().is_unspecified() => {
                format!("{}://localhost:{}", self.scheme(), listening.port())
            }
            None => format!("{}://{listening}", self.scheme()),
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls_cert_file.as_os_str().is_empty() { "http" } else { "https" }
    }

    pub fn tls_identity(&self) -> Result<Option<Identity>, Failure> {
        match [&self.tls_cert_file, &self.tls_key_file].map(|file| file.as_os_str().is_empty()) {
            [true, true] => Ok(None),
            [false, false] => Ok(Some(Identity::read(&self.tls_cert_file, &self.tls_key_file)?)),
            _ => Err("`tls_cert_file` and `tls_key_file` go together; set both or neither".into()),
        }
    }

    pub fn postgres_url(&self) -> Option<&str> {
        Some(self.postgres_url.0.trim()).filter(|url| !url.is_empty())
    }

    pub fn postgres_address(&self) -> Result<Option<Address>, Failure> {
        let address = self.postgres_url().map(Address::parse).transpose();
        Ok(address.map_err(|why| format!("`postgres_url`: {why}"))?)
    }

    pub fn server_options(&self) -> ServerOptions {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        ServerOptions {
            workers: if self.workers == 0 { cores } else { self.workers.into() },
            max_connections: self.max_connections.get(),
            max_gateway_calls: self.max_connections.get(),
            client_timeout: Duration::from_secs(self.client_timeout_seconds.get().into()),
            limits: Limits {
                body_bytes: self.max_body_bytes.get() as usize,
                json_depth: self.max_json_depth.get(),
                tools: self.max_tools_per_agent,
                schema_bytes: self.max_schema_bytes,
                batch_items: self.max_batch_items,
            },
        }
    }

    pub fn extractor_options(&self) -> ExtractorOptions {
        ExtractorOptions {
            max_in_flight: self.max_provider_calls_in_flight.get(),
            max_output_tokens: self.max_output_tokens.get(),
            deadline: Duration::from_secs(self.execute_timeout_seconds.get().into()),
            provider_timeout: Duration::from_secs(self.provider_timeout_seconds.get().into()),
        }
    }

    fn timezone(&self) -> Result<Zone, Failure> {
        if self.timezone != "local" {
            let wrong =
                || format!("`timezone` must be `local` or an IANA zone, not `{}`", self.timezone);
            return Ok(Zone::named(&self.timezone).ok_or_else(wrong)?);
        }
        // A machine that names no zone keeps UTC.
        let name =
            std::env::var("TZ").ok().filter(|name| !name.is_empty() && !name.contains("localtime"));
        let Some(name) = name.or_else(|| iana_time_zone::get_timezone().ok()) else {
            return Ok(Zone::UTC);
        };
        let wrong = || format!("the machine's timezone `{name}` is no IANA zone; set `timezone`");
        Ok(Zone::named(name.trim_start_matches(':')).ok_or_else(wrong)?)
    }
}

/// Checks each setting as it comes, so that an error can say where it came from.
fn set(settings: &mut Table, name: &str, value: Value) -> Result<(), String> {
    let Some(setting) = settings.get_mut(name) else {
        let cure = suggest(name, &Vec::from_iter(settings.keys().map(String::as_str)));
        let cure = cure.as_deref().unwrap_or("the config.toml in the repository lists them all");
        return Err(format!("unknown setting `{name}`; {cure}"));
    };
    merge(setting, value);
    let checked = settings.clone().try_into::<Config>();
    checked.map(drop).map_err(|error| format!("`{name}`: {}", error.message()))
}

/// A table keeps the entries that `value` does not mention.
fn merge(setting: &mut Value, value: Value) {
    match (setting, value) {
        (Value::Table(known), Value::Table(given)) => {
            for (name, value) in given {
                merge(known.entry(name).or_insert_with(|| Table::new().into()), value);
            }
        }
        (setting, value) => *setting = value,
    }
}

/// The parser's own report quotes the line, which may hold a provider's key.
fn parse_file(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedded_engine_has_the_same_defaults_as_the_server() {
        let limits = |options: Options| {
            let Options { max_requests_in_flight, max_unfolded_bytes, min_free_bytes, .. } =
                options;
            let Options { run_memory_bytes, store_cache_bytes, unload_after, retention, .. } =
                options;
            let memory = (run_memory_bytes, store_cache_bytes, unload_after);
            (
                max_requests_in_flight,
                max_unfolded_bytes,
                min_free_bytes,
                memory,
                (retention, options.wipe_after),
                options.terms,
            )
        };
        let shipped = Config { timezone: "UTC".into(), ..toml::from_str(DEFAULTS).unwrap() };
        assert_eq!(limits(shipped.engine_options().unwrap()), limits(Options::default()));
    }
}
