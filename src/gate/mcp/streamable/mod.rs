//! MCP's Streamable HTTP transport, as a server's client speaks it.

mod endpoint;
pub mod headers;

use foldhash::HashMap;

pub use self::endpoint::{Endpoint, Event, Response};
use super::message::{self, RequestId, Scope, envelope};
use crate::domain::json::Json;
use crate::domain::json::raw::Raw;

/// The requests of one POST that have no answer yet. Each must get one, if only an error of ours,
/// or its call would never be recorded and its client would wait for ever.
#[derive(Default)]
pub struct Unanswered {
    scope: Scope,
    /// With each id as it was written.
    ids: HashMap<RequestId, Json>,
}

impl Unanswered {
    pub fn of(sent: Raw, scope: Scope) -> Self {
        let requests = message::each(sent).into_iter().filter(|one| has_method(*one));
        let id = |one: Raw| Some((RequestId::of(one.get("id"), scope)?, one.get("id").to_json()));
        Self { scope, ids: requests.filter_map(id).collect() }
    }

    pub fn ids(&self) -> impl Iterator<Item = &RequestId> {
        self.ids.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Strikes off the requests that `sent` answers, and gives whether there were any.
    pub fn strike(&mut self, sent: Raw) -> bool {
        let before = self.ids.len();
        for answer in message::each(sent).into_iter().filter(|one| !has_method(*one)) {
            RequestId::of(answer.get("id"), self.scope).and_then(|id| self.ids.remove(&id));
        }
        self.ids.len() < before
    }

    /// Answers all of them with this `error`, and gives those lines.
    pub fn fail(&mut self, error: &Json) -> Vec<String> {
        let answer = |(_, id): (_, Json)| {
            format!(
                "{}\n",
                envelope().json("id", id.text()).json("error", Raw::of(error).compact())
            )
        };
        self.ids.drain().map(answer).collect()
    }
}

fn has_method(message: Raw) -> bool {
    message.get("method").present().is_some()
}

/// The `error` for the requests of a POST that got this status and body.
pub fn error_in(status: u16, body: &Json) -> Json {
    let own = Some(Raw::of(body).get("error")).filter(|own| own.get("code").present().is_some());
    own.map_or_else(|| failure(&format!("the MCP server answered {status}")), Raw::to_json)
}

/// The `error` for a request that the server did not answer.
pub fn failure(why: &str) -> Json {
    message::own_error(message::INTERNAL_ERROR, why).to_json()
}
