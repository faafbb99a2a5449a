//! Which server a command asks, and with which key.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use reqwest::Url;

use super::Api;
use crate::cli::server::config::Config;
use crate::cli::server::{Local, address, admin_key};
use crate::cli::{Exit, Failure};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// The server [default: the one that runs on the data folder]
    #[arg(long, global = true, env = "CHECKREIN_URL", value_parser = parse_url)]
    url: Option<Url>,
    /// A key [default: the local admin key, for the server that runs on the data folder]
    #[arg(long, global = true, env = "CHECKREIN_KEY", hide_env_values = true)]
    key: Option<String>,
    /// The local server's data folder [default: ./data]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The local server's settings [default: ./config.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", env = "CHECKREIN_CONFIG")]
    config: Option<PathBuf>,
    /// How long to keep trying a server that may be restarting
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u64).range(0..=3600))]
    retry_for: u64,
}

pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("it must begin with http:// or https://, and name a host")?;
    let has_more = url.query().or(url.fragment()).or(url.password()).is_some();
    match has_more || !url.username().is_empty() {
        true => Err("it must have no user, password, query or fragment"),
        false => Ok(url),
    }
}

impl Remote {
    pub fn api(&self) -> Result<Api, Failure> {
        Ok(self.api_and_key()?.0)
    }

    pub fn api_and_key(&self) -> Result<(Api, String), Failure> {
        let (api, key) = self.find()?;
        Ok((api.retrying_for(Duration::from_secs(self.retry_for)), key))
    }

    fn find(&self) -> Result<(Api, String), Failure> {
        let key = self.key.as_ref().map(|key| admin_key::checked(key, "the key")).transpose()?;
        if let (Some(url), Some(key)) = (&self.url, &key) {
            return Ok((Api::new(url.clone(), key)?, key.clone()));
        }
        let config =
            Local { data_dir: self.data_dir.clone(), config: self.config.clone() }.config()?;
        let certificate = address::certificate_of_running_server(&config.data_dir);
        if let Some(key) = key {
            return Ok((Api::trusting(local_url(&config)?, &key, certificate)?, key));
        }

        let running = address::of_running_server(&config.data_dir);
        let (folder, cure) = (config.data_dir.display(), "pass --key or set CHECKREIN_KEY");
        let own = running.filter(|own| self.url.as_ref().is_none_or(|url| leads_to(url, *own)));
        let own = own.ok_or_else(|| match &self.url {
            Some(url) => Exit::NotAllowed.because(format!(
                "{url} is not the server that runs on {folder}, so it needs a key: {cure}"
            )),
            None => Exit::Unavailable.because(format!(
                "no server runs on the data folder `{folder}`; run this where the server was started, \
                 or pass --data-dir, or --url and --key. `checkrein serve` starts one"
            )),
        })?;
        let key = admin_key::given(None)?.or(admin_key::from_folder(&config.data_dir)?);
        let key =
            key.ok_or_else(|| Exit::NotAllowed.because(format!("no key was found; {cure}")))?;
        // By its address: `localhost` may lead to another program on the other loopback address.
        let folder = certificate.is_none().then_some(config.data_dir);
        Ok((Api { folder, ..Api::trusting(url_of(own)?, &key, certificate)? }, key))
    }
}

pub fn url_of(address: impl Display) -> Result<Url, Failure> {
    Ok(format!("http://{address}").parse()?)
}

/// Of the server that runs on the data folder, or else of one that would.
pub fn local_url(config: &Config) -> Result<Url, Failure> {
    let running = address::of_running_server(&config.data_dir);
    running.map_or_else(|| on_this_machine(&config.listen), url_of)
}

/// The settings may be those of any folder that the user is in, so they send no key elsewhere.
fn on_this_machine(listen: &str) -> Result<Url, Failure> {
    let url = url_of(listen)?;
    let is_own = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    match host(&url) == "localhost" || host(&url).parse().is_ok_and(is_own) {
        true => Ok(url),
        false => Err(Exit::Usage.because(format!(
            "`listen` is {listen}, which may be another machine; to send the key there, pass --url"
        ))),
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn leads_to(url: &Url, server: SocketAddr) -> bool {
    let host = host(url);
    let is_host =
        host.parse() == Ok(server.ip()) || host == "localhost" && server.ip().is_loopback();
    let is_plain = url.scheme() == "http" && url.path() == "/";
    is_host && is_plain && url.port_or_known_default() == Some(server.port())
}
