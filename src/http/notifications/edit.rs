//! Reading what a request says of a channel, and laying it over what the channel has.

use std::time::Duration;

use crate::domain::Error;
use crate::domain::agent::Secret;
use crate::domain::channel::{ChannelKind, ChannelSettings, Destination, Email, Event, Slack, Tls};
use crate::domain::id::AgentId;
use crate::domain::json::{shorten, string_lossy};
use crate::http::fields::{Field, Parsed, choices, fields};
use crate::http::openapi::{kind, never_null, optional};
use crate::outbound::address::check_host;
use crate::outbound::notify::check_mailbox;
use crate::outbound::notify::slack::{DEFAULT_API_URL, check_api_url};

/// Of any one text, in bytes.
const LONGEST_TEXT: usize = 2048;
const MOST_AGENTS: usize = 100;
const MOST_RECIPIENTS: usize = 20;
const MOST_BLOCKS: u32 = 1_000_000;
const LATEST_STORM: u32 = 100;
const LONGEST_WINDOW: u32 = 3600;

fields! {
    pub(super) const CHANNEL: ChannelFields = {
        name: never_null(kind::name),
        r#type: never_null(|| kind::one_of(&ChannelKind::ALL, ChannelKind::name)),
        agents: optional(|| kind::list_up_to(MOST_AGENTS, kind::agent())),
        events: optional(|| kind::list_up_to(MOST_AGENTS, kind::one_of(&Event::ALL, Event::name))),
        budget_percent: never_null(|| kind::count_up_to(100)),
        block_burst: never_null(|| kind::count_up_to(MOST_BLOCKS)),
        storm_after: never_null(|| kind::count_up_to(LATEST_STORM)),
        window_seconds: never_null(|| kind::count_up_to(LONGEST_WINDOW)),
        if_version: optional(kind::count),
        url: never_null(kind::url),
        secret: never_null(kind::secret),
        slack_channel: never_null(|| kind::matching("^[CGD][A-Z0-9]{1,30}$")),
        token: never_null(kind::secret),
        signing_secret: optional(kind::secret),
        api_url: optional(kind::url),
        host: never_null(kind::filled_text),
        port: optional(|| kind::count_up_to(u16::MAX.into())),
        tls: never_null(|| kind::one_of(&Tls::ALL, Tls::name)),
        username: optional(kind::name),
        password: optional(kind::secret),
        from: never_null(kind::filled_text),
        to: never_null(|| kind::list_up_to(MOST_RECIPIENTS, kind::filled_text())),
    }.ignoring(&[
        "id", "address", "has_secret", "has_signing_secret", "version", "created_at", "updated_at",
    ]);
}

/// `None` leaves a field as it is, and `Some(None)` clears it.
pub(super) struct Edit {
    pub if_version: Option<u64>,
    pub agent_names: Option<Vec<String>>,
    /// The handler finds these from their names.
    pub agents: Option<Vec<AgentId>>,
    name: Option<String>,
    kind: Option<ChannelKind>,
    /// The fields given that only one type of channel has.
    particular: Vec<(ChannelKind, String)>,
    events: Option<Vec<Event>>,
    budget_percent: Option<u32>,
    block_burst: Option<u32>,
    storm_after: Option<u32>,
    window_seconds: Option<u32>,
    url: Option<String>,
    secret: Option<Secret>,
    slack: SlackEdit,
    email: EmailEdit,
}

struct SlackEdit {
    conversation: Option<String>,
    token: Option<Secret>,
    signing_secret: Option<Option<Secret>>,
    api_url: Option<Option<String>>,
}

struct EmailEdit {
    host: Option<String>,
    port: Option<Option<u32>>,
    tls: Option<Tls>,
    username: Option<Option<String>>,
    password: Option<Option<Secret>>,
    from: Option<String>,
    to: Option<Vec<String>>,
}

fn never_cleared<'a, T>(
    field: Field<'a>,
    read: impl FnOnce(Field<'a>) -> Parsed<Option<T>>,
) -> Parsed<Option<T>> {
    field
        .change(read)?
        .map(|value| value.ok_or_else(|| field.invalid("cannot be empty")))
        .transpose()
}

fn up_to(most: u32) -> impl Fn(Field) -> Parsed<Option<u32>> {
    move |field| {
        let read =
            |text: &str| text.trim_matches('"').parse().ok().filter(|n| (1..=most).contains(n));
        field.expect(format_args!("a whole number from 1 to {most}"), read)
    }
}

/// A text that passes `check`, whose error completes a sentence about the field.
fn checked(check: fn(&str) -> Result<(), String>) -> impl Fn(Field) -> Parsed<Option<String>> {
    move |field| {
        let text = field.text()?;
        text.as_deref().map_or(Ok(()), check).map_err(|problem| field.invalid(problem))?;
        Ok(text)
    }
}

/// A list of texts, each of which `read` takes for what is `expected`.
fn each<T>(
    field: Field,
    most: usize,
    expected: impl std::fmt::Display,
    read: impl Fn(&str) -> Option<T>,
) -> Parsed<Option<Vec<T>>> {
    let one = |item: crate::domain::json::JsonStr| {
        let text = string_lossy(item.text()).filter(|text| text.len() <= LONGEST_TEXT);
        let shown = shorten(item.text(), 40);
        let wrong = || field.invalid(format_args!("must each be {expected}, not {shown}"));
        text.and_then(|text| read(&text)).ok_or_else(wrong)
    };
    field.list(most)?.map(|items| items.into_iter().map(one).collect()).transpose()
}

const AN_ADDRESS: &str = "an e-mail address";

fn check_sender(text: &str) -> Result<(), String> {
    check_mailbox(text).then_some(()).ok_or_else(|| format!("must be {AN_ADDRESS}"))
}

fn check_conversation(text: &str) -> Result<(), String> {
    let is_id = text.starts_with(['C', 'G', 'D'])
        && (2..=31).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9'));
    let cure =
        "must be the channel's ID, such as `C0123456789`, which Slack shows under its details";
    is_id.then_some(()).ok_or_else(|| cure.into())
}

/// It is sent in a header.
fn token(field: Field) -> Parsed<Option<Secret>> {
    match field.secret()? {
        Some(Secret(text)) if !text.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(field.invalid("must be a bot token, with no spaces or line breaks"))
        }
        token => Ok(token),
    }
}

impl Edit {
    pub fn parse(text: &str) -> Parsed<Self> {
        let all = CHANNEL.read(text)?;
        let of_each_kind = [
            (ChannelKind::Webhook, &[all.url, all.secret][..]),
            (ChannelKind::Slack, &[all.slack_channel, all.token, all.signing_secret, all.api_url]),
            (
                ChannelKind::Email,
                &[all.host, all.port, all.tls, all.username, all.password, all.from],
            ),
        ];
        let mut particular =
            Vec::from_iter(all.to.raw().map(|_| (ChannelKind::Email, "to".into())));
        for (kind, fields) in of_each_kind {
            for (field, raw) in fields.iter().filter_map(|field| Some((field, field.raw()?))) {
                if raw.text().len() > LONGEST_TEXT {
                    return Err(
                        field.invalid(format_args!("is over the limit of {LONGEST_TEXT} bytes"))
                    );
                }
                particular.push((kind, field.path()));
            }
        }
        let agents =
            |field| each(field, MOST_AGENTS, "an agent's name or id", |own| Some(own.into()));
        let events = |field| {
            let named = |name: &str| Event::ALL.into_iter().find(|event| event.name() == name);
            each(field, MOST_AGENTS, choices(&Event::ALL, Event::name), named)
        };
        let recipients = |field: Field| {
            let all = each(field, MOST_RECIPIENTS, AN_ADDRESS, |own| {
                check_mailbox(own).then(|| own.into())
            });
            Ok(all?.filter(|all: &Vec<String>| !all.is_empty()))
        };
        // A wrong URL is not quoted back, since it may hold a secret.
        let url = |field: Field| field.secret().and_then(|_| field.url());
        let wanted = |given: Option<Vec<Event>>| {
            let is_wanted =
                |event: &Event| given.as_ref().is_none_or(|given| given.contains(event));
            Event::ALL.into_iter().filter(is_wanted).collect()
        };
        Ok(Self {
            if_version: all.if_version.count()?,
            agent_names: all.agents.change(agents)?.map(Option::unwrap_or_default),
            agents: None,
            name: never_cleared(all.name, Field::name)?,
            kind: never_cleared(all.r#type, |own| {
                own.one_of(&ChannelKind::ALL, ChannelKind::name)
            })?,
            particular,
            events: all.events.change(events)?.map(wanted),
            budget_percent: never_cleared(all.budget_percent, up_to(100))?,
            block_burst: never_cleared(all.block_burst, up_to(MOST_BLOCKS))?,
            storm_after: never_cleared(all.storm_after, up_to(LATEST_STORM))?,
            window_seconds: never_cleared(all.window_seconds, up_to(LONGEST_WINDOW))?,
            url: never_cleared(all.url, url)?,
            secret: never_cleared(all.secret, Field::secret)?,
            slack: SlackEdit {
                conversation: never_cleared(all.slack_channel, checked(check_conversation))?,
                token: never_cleared(all.token, token)?,
                signing_secret: all.signing_secret.change(Field::secret)?,
                api_url: all.api_url.change(checked(check_api_url))?,
            },
            email: EmailEdit {
                host: never_cleared(all.host, checked(check_host))?,
                port: all.port.change(up_to(u16::MAX.into()))?,
                tls: never_cleared(all.tls, |own| own.one_of(&Tls::ALL, Tls::name))?,
                username: all.username.change(Field::name)?,
                password: all.password.change(Field::secret)?,
                from: never_cleared(all.from, checked(check_sender))?,
                to: never_cleared(all.to, recipients)?,
            },
        })
    }

    /// The settings of a new channel, or of `old` once it is edited.
    pub fn over(self, old: Option<ChannelSettings>) -> Result<ChannelSettings, Error> {
        let before = old.as_ref().map(|old| old.destination.clone());
        let kind = required("type", before.as_ref().map(Destination::kind), self.kind)?;
        if self.kind.is_some_and(|given| given != kind) {
            return Err(Error::Invalid("`type` cannot be changed; create another channel".into()));
        }
        if let Some((other, field)) = self.particular.iter().find(|(own, _)| *own != kind) {
            let other = other.name();
            return Err(Error::Invalid(format!(
                "`{field}` is only for a channel of type `{other}`"
            )));
        }
        let destination = match (kind, before) {
            (_, Some(Destination::Slack(old))) => self.slack.over(Some(old))?,
            (_, Some(Destination::Email(old))) => self.email.over(Some(old))?,
            (_, Some(Destination::Webhook { url, secret })) => Destination::Webhook {
                url: self.url.unwrap_or(url),
                secret: self.secret.unwrap_or(secret),
            },
            (ChannelKind::Slack, None) => self.slack.over(None)?,
            (ChannelKind::Email, None) => self.email.over(None)?,
            (ChannelKind::Webhook, None) => Destination::Webhook {
                url: required("url", self.url, None)?,
                secret: required("secret", self.secret, None)?,
            },
        };
        let name = required("name", self.name, old.as_ref().map(|old| old.name.clone()))?;
        let old = old.unwrap_or_else(|| ChannelSettings::new(name.clone(), destination.clone()));
        Ok(ChannelSettings {
            name,
            destination,
            agents: self.agents.unwrap_or(old.agents),
            events: self.events.unwrap_or(old.events),
            budget_percent: self.budget_percent.map_or(old.budget_percent, |percent| percent as u8),
            block_burst: self.block_burst.unwrap_or(old.block_burst),
            storm_after: self.storm_after.unwrap_or(old.storm_after),
            window: self.window_seconds.map_or(old.window, |own| Duration::from_secs(own.into())),
        })
    }
}

fn required<T>(name: &str, first: Option<T>, second: Option<T>) -> Result<T, Error> {
    first.or(second).ok_or_else(|| Error::Invalid(format!("`{name}` is required")))
}

/// Otherwise a secret could be read by pointing its channel at another server.
fn given_again(secret: &str, changed: &str) -> Error {
    Error::Invalid(format!("`{secret}` must be given again when {changed} changes"))
}

impl SlackEdit {
    fn over(self, old: Option<Slack>) -> Result<Destination, Error> {
        let old = old.as_ref();
        let api_url = self.api_url.unwrap_or_else(|| old.map(|old| old.api_url.clone()));
        let api_url = api_url.unwrap_or_else(|| DEFAULT_API_URL.into());
        if self.token.is_none() && old.is_some_and(|old| old.api_url != api_url) {
            return Err(given_again("token", "`api_url`"));
        }
        let kept = old.map(|old| (old.conversation.clone(), old.token.clone())).unzip();
        Ok(Destination::Slack(Slack {
            conversation: required("slack_channel", self.conversation, kept.0)?,
            token: required("token", self.token, kept.1)?,
            signing_secret: self.signing_secret.unwrap_or_else(|| old?.signing_secret.clone()),
            api_url,
        }))
    }
}

impl EmailEdit {
    fn over(self, old: Option<Email>) -> Result<Destination, Error> {
        let old = old.as_ref();
        let host = required("host", self.host, old.map(|old| old.host.clone()))?;
        let tls = self.tls.or(old.map(|old| old.tls)).unwrap_or(Tls::Starttls);
        let port = self.port.map_or(old.map(|old| old.port), |own| own.map(|port| port as u16));
        let port = port.unwrap_or(tls.usual_port());
        let (old_user, old_password) = old.and_then(|old| old.login.clone()).unzip();
        let is_moved = old.is_some_and(|old| (&old.host, old.port) != (&host, port));
        let login = match (self.username.unwrap_or(old_user), self.password) {
            (None, Some(Some(_))) => {
                return Err(Error::Invalid("`username` is required with a password".into()));
            }
            (None, _) => None,
            (Some(_), None) if is_moved && old_password.is_some() => {
                return Err(given_again("password", "`host` or `port`"));
            }
            (Some(user), given) => {
                Some((user, required("password", given.unwrap_or(old_password), None)?))
            }
        };
        if login.is_some() && tls == Tls::None {
            let why = "`tls` cannot be `none` with a `username`: a password is never sent in clear";
            return Err(Error::Invalid(why.into()));
        }
        let from = required("from", self.from, old.map(|old| old.from.clone()))?;
        let to = required("to", self.to, old.map(|old| old.to.clone()))?;
        Ok(Destination::Email(Email { host, port, tls, login, from, to }))
    }
}
