//! `/channels`.

use serde::Serialize;
use utoipa::ToSchema;

use super::edit::Edit;
use crate::domain::access::Administer;
use crate::domain::channel::{Channel, Destination};
use crate::domain::time::Timestamp;
use crate::engine::Engine;
use crate::http::ApiError;
use crate::http::request::authorized::Authorized;
use crate::http::request::query::no_params;
use crate::http::response::respond::{Answer, List, created, deleted, encode, ok};

async fn read_edit(call: &mut Authorized<Administer>) -> Result<Edit, ApiError> {
    let (mut edit, _) = call.body("save channel", Edit::parse).await?;
    let find = |names: &Vec<String>| call.engine().agent_ids(call.caller, names);
    edit.agents = edit.agent_names.as_ref().map(find).transpose()?;
    Ok(edit)
}

pub(super) async fn create(mut call: Authorized<Administer>) -> Answer {
    let settings = read_edit(&mut call).await?.over(None)?;
    let channel = call.engine().create_channel(call.caller, settings).await?;
    created(ChannelView::new(call.engine(), &channel))
}

pub(super) async fn edit(mut call: Authorized<Administer>) -> Answer {
    let edit = read_edit(&mut call).await?;
    let (engine, if_version) = (call.engine(), edit.if_version);
    let saving =
        engine.edit_channel(call.caller, call.name(), if_version, |old| edit.over(Some(old)));
    ok(ChannelView::new(engine, &saving.await?))
}

pub(super) async fn delete(mut call: Authorized<Administer>) -> Answer {
    call.no_body("delete channel").await?;
    call.engine().delete_channel(call.caller, call.name()).await?;
    deleted()
}

pub(super) async fn list(call: Authorized<Administer>) -> Answer {
    no_params(&call.request)?;
    let all = call.engine().channels(call.caller).await?;
    ok(List::of("channels", all.iter().rev().map(|own| ChannelView::new(call.engine(), own))))
}

pub(super) async fn show(call: Authorized<Administer>) -> Answer {
    ok(ChannelView::new(call.engine(), &call.engine().channel(call.caller, &call.name()).await?))
}

pub(super) async fn test(mut call: Authorized<Administer>) -> Answer {
    call.no_body("test channel").await?;
    let channel = call.engine().channel(call.caller, &call.name()).await?;
    let outcome = call.sender().test_channel(channel).await?;
    let (success, status_code) = (outcome.is_success(), outcome.status_code());
    ok(TestView { success, status_code, error: outcome.cause() })
}

#[derive(Serialize, ToSchema)]
#[schema(as = ChannelTest)]
pub(super) struct TestView {
    success: bool,
    status_code: Option<u16>,
    error: Option<String>,
}

/// As the API shows it, for the dashboard's form.
pub fn channel_json(engine: &Engine, channel: &Channel) -> String {
    String::from_utf8(encode(&ChannelView::new(engine, channel))).expect("JSON is UTF-8")
}

#[derive(Serialize, ToSchema)]
pub(super) struct ChannelView<'a> {
    id: String,
    name: &'a str,
    r#type: &'static str,
    /// Where it leads. A webhook's URL may hold a secret, so only its domain is shown.
    address: String,
    #[serde(flatten)]
    destination: DestinationView<'a>,
    /// By name. Empty for every agent.
    agents: Vec<String>,
    events: Vec<&'static str>,
    budget_percent: u8,
    block_burst: u32,
    storm_after: u32,
    window_seconds: u64,
    version: u64,
    created_at: Timestamp,
    updated_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum DestinationView<'a> {
    Webhook {
        has_secret: bool,
    },
    Slack {
        slack_channel: &'a str,
        has_signing_secret: bool,
        api_url: &'a str,
    },
    Email {
        host: &'a str,
        port: u16,
        tls: &'static str,
        username: Option<&'a str>,
        from: &'a str,
        to: &'a [String],
    },
}

impl<'a> ChannelView<'a> {
    fn new(engine: &Engine, channel: &'a Channel) -> Self {
        let settings = &channel.settings;
        let destination = match &settings.destination {
            Destination::Webhook { .. } => DestinationView::Webhook { has_secret: true },
            Destination::Slack(slack) => DestinationView::Slack {
                slack_channel: &slack.conversation,
                has_signing_secret: slack.signing_secret.is_some(),
                api_url: &slack.api_url,
            },
            Destination::Email(email) => DestinationView::Email {
                host: &email.host,
                port: email.port,
                tls: email.tls.name(),
                username: email.login.as_ref().map(|(user, _)| &**user),
                from: &email.from,
                to: &email.to,
            },
        };
        Self {
            id: channel.id.to_string(),
            name: &settings.name,
            r#type: settings.destination.kind().name(),
            address: settings.destination.address(),
            destination,
            agents: settings.agents.iter().map(|id| engine.agent_name(*id)).collect(),
            events: settings.events.iter().map(|event| event.name()).collect(),
            budget_percent: settings.budget_percent,
            block_burst: settings.block_burst,
            storm_after: settings.storm_after,
            window_seconds: settings.window.as_secs(),
            version: channel.version,
            created_at: channel.created_at,
            updated_at: channel.updated_at,
        }
    }
}
