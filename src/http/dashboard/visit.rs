//! A signed-in person's request for a page, and the way from there to a response.

use std::str::FromStr;

use actix_web::http::StatusCode;
use maud::{Markup, html};

use super::frame::{Frame, Section, Theme, respond};
use super::parts::text::message;
use super::parts::widgets::empty;
use super::session::Session;
use super::sign_in;
use crate::domain;
use crate::domain::access::{May, Permission, Read};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::AgentId;
use crate::domain::people::Membership;
use crate::engine::{ApprovalFilter, Engine, SignedIn, Window};
use crate::http::ApiError;
use crate::http::request::incoming::Incoming;
use crate::http::request::query::{Paging, Param};
use crate::http::response::respond::Answer;

/// For asking a list only how long it is.
pub(super) const COUNT_ONLY: Window = Window { skip: 0, take: 0 };

#[derive(Clone)]
pub(super) struct Visit {
    pub engine: Engine,
    pub caller: May<Read>,
    /// The key's name, or the person's label.
    pub key_name: String,
    pub is_person: bool,
    /// The projects that a person may choose from.
    pub memberships: Vec<Membership>,
    /// What the script sends, so that it never acts in a session that another tab has begun.
    pub session_name: String,
    /// The path's `{id}` and `{part}`.
    pub id: String,
    pub part: String,
    pub path: String,
    query: Vec<(String, String)>,
}

/// What a handler gives. It is drawn later, off the threads that runs share.
pub(super) struct Screen {
    section: Option<Section>,
    title: String,
    draw: Box<dyn FnOnce(&Visit) -> Markup + Send>,
}

pub(super) type Shown = Result<Screen, ApiError>;

pub(super) fn screen(
    section: impl Into<Option<Section>>,
    title: impl Into<String>,
    draw: impl FnOnce(&Visit) -> Markup + Send + 'static,
) -> Shown {
    Ok(Screen { section: section.into(), title: title.into(), draw: Box::new(draw) })
}

pub(super) fn with_query(path: &str, name: &str, value: &str) -> String {
    format!(
        "{path}?{name}={}",
        String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()))
    )
}

impl Visit {
    fn new(call: &Incoming, session: SignedIn) -> Result<Self, ApiError> {
        let request = &call.request;
        let segment = |name| {
            let escaped = call.segment(name).unwrap_or_default();
            percent_encoding::percent_decode_str(escaped).decode_utf8_lossy().into_owned()
        };
        let query = form_urlencoded::parse(request.query_string().as_bytes()).into_owned();
        Ok(Self {
            engine: call.engine().clone(),
            caller: session.caller.may()?,
            key_name: session.identity.label().into(),
            is_person: session.identity.is_person,
            memberships: call.engine().memberships(&session.identity),
            session_name: Session::name(&session.caller),
            id: segment("id"),
            part: segment("part"),
            path: request.path().into(),
            query: query.filter(|(_, value)| !value.is_empty()).collect(),
        })
    }

    /// Only decides what to offer. The API decides what is allowed.
    pub fn may<P: Permission>(&self) -> bool {
        self.caller.may::<P>().is_ok()
    }

    pub fn id<I: FromStr<Err = domain::Error>>(&self) -> Result<I, ApiError> {
        Ok(self.id.parse()?)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn param(&self, name: &'static str) -> Param {
        Param { name, value: self.value(name).map(String::from) }
    }

    pub fn id_param<I: FromStr>(&self, name: &'static str) -> Result<Option<I>, ApiError> {
        self.param(name).expect("an id", |text| text.parse().ok())
    }

    pub fn is_filtered(&self) -> bool {
        !self.query.is_empty()
    }

    pub fn paging(&self, limit: u64) -> Result<Paging, ApiError> {
        Ok(Paging { page: self.param("page").positive()?.unwrap_or(1), limit })
    }

    pub async fn agent_filter(&self) -> Result<Option<AgentId>, ApiError> {
        let Some(agent) = self.value("agent") else { return Ok(None) };
        Ok(Some(self.engine.agent_even_if_deleted(self.caller, agent).await?.agent.id))
    }

    pub fn agent_name(&self, id: AgentId) -> String {
        self.engine.agent_name(id)
    }

    /// This page with one parameter changed, or removed if `value` is empty, and from its start.
    pub fn link_with(&self, name: &str, value: impl ToString) -> String {
        let (mut query, value) =
            (form_urlencoded::Serializer::new(String::new()), value.to_string());
        query.extend_pairs(self.query.iter().filter(|(other, _)| other != name && other != "page"));
        query.extend_pairs((!value.is_empty()).then_some((name, value)));
        format!("{}?{}", self.path, query.finish()).trim_end_matches('?').into()
    }
}

pub(super) async fn serve<Showing: Future<Output = Shown>>(
    call: Incoming,
    show: fn(Visit) -> Showing,
) -> Answer {
    let Some(session) = Session::of(&call) else { return Ok(sign_in::redirect(&call)) };
    let (visit, engine) = (Visit::new(&call, session)?, call.engine());
    // Taken first, so that what changes while the page is being made is not missed.
    let mark = engine.change_mark(visit.caller).await.unwrap_or_default();
    let pending = ApprovalFilter { status: Some(ApprovalStatus::Pending), ..Default::default() };
    // Side by side, so that they wait for the same round of the fold.
    let (shown, pending) =
        tokio::join!(show(visit.clone()), engine.approvals(visit.caller, pending, COUNT_ONLY));
    let status = shown.as_ref().map_or_else(|error| error.status, |_| StatusCode::OK);
    let Screen { section, title, draw } = shown.unwrap_or_else(failure);
    let (pending, theme) = (pending.map_or(0, |page| page.total), Theme::of(&call.request));
    let frame = Frame { section, title, pending, theme, mark };
    Ok(respond(status, engine.compute(move || frame.around(&visit, draw(&visit))).await?))
}

fn failure(error: ApiError) -> Screen {
    let title = error.status.canonical_reason().unwrap_or("Error");
    let draw = move |visit: &Visit| {
        let explanation = html! {
            p { (message(&error.message)) }
            @if error.status == StatusCode::NOT_FOUND && visit.memberships.len() > 1 {
                p { "It may be in another of your projects." }
            }
            a.button href="/" { "Back to the overview" }
        };
        html! { .card id="failure" { (empty(title, explanation)) } }
    };
    Screen { section: None, title: title.into(), draw: Box::new(draw) }
}

pub(super) async fn nowhere(visit: Visit) -> Shown {
    Err(domain::Error::not_found("page", &visit.path).into())
}
