//! What happens in a run, as far as rules care, and what each event adds to a history.

use std::sync::Arc;

use super::Scope;
use super::total::Value;
use crate::domain::guard::CallKind;
use crate::domain::json::{IndexedJson, Json};
use crate::domain::record::Fingerprint;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug)]
pub enum Event {
    Call(CallEvent),
    UserMessage(Json),
    Tokens(u64),
}

#[derive(Clone, Debug)]
pub struct CallEvent {
    pub kind: CallKind,
    pub name: String,
    pub args: Option<Json>,
    pub progress: Progress,
    pub started_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Started,
    /// With its result.
    Succeeded(Json),
    Failed,
}

impl CallEvent {
    /// The start of the call, and then its end if this is one.
    pub fn with_start(self) -> impl Iterator<Item = Self> {
        let has_ended = self.progress != Progress::Started;
        let start = has_ended.then(|| Self { progress: Progress::Started, ..self.clone() });
        start.into_iter().chain([self])
    }
}

impl Event {
    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        let texts = match self {
            Self::Call(CallEvent { args, progress: Progress::Succeeded(result), .. }) => {
                [args.as_ref(), Some(result)]
            }
            Self::Call(CallEvent { args, .. }) => [args.as_ref(), None],
            Self::UserMessage(message) => [Some(message), None],
            Self::Tokens(_) => [None, None],
        };
        size_of::<Self>() + texts.into_iter().flatten().map(|json| json.text().len()).sum::<usize>()
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// Of the rule that it is for.
    pub scope: Scope,
    pub(in crate::domain::guard) adds: Addition,
}

#[derive(Clone, Debug)]
pub(in crate::domain::guard) enum Addition {
    /// To a clause's total. It leaves again as it ages, if it is `dated`.
    Total {
        key: Fingerprint,
        value: Value,
        dated: Option<Timestamp>,
    },
    /// To a fact's count of the calls that gave it no result.
    Calls {
        key: Fingerprint,
        unfinished: i8,
        failed: bool,
    },
    Result {
        key: Fingerprint,
        value: Arc<IndexedJson>,
        keeps_all: bool,
    },
    Seen(Vec<Fingerprint>),
    Tokens(u64),
}

impl Entry {
    /// Whether it counts the call toward a limit, and is not just evidence of what happened.
    pub fn is_counted(&self) -> bool {
        matches!(self.adds, Addition::Total { .. })
    }
}
