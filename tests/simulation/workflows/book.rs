//! What callers have been told, which outlives every crash, and the promises broken so far.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::rc::Rc;

use checkrein::domain::execution::{ExecutionChange, ExecutionStatus, Lease, StepId};
use checkrein::domain::id::RunId;
use checkrein::domain::json::Json;
use checkrein::domain::time::Timestamp;
use checkrein::engine::Error;
use fastrand::Rng;

use super::conversations::{CONVERSATIONS, Conversation};
use super::extractions::Acknowledged;
use super::worker::Worker;
use crate::client::Client;
use crate::model::Ticket;
use crate::stepping::FAILURES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    Kept,
    History,
    AtMostOnce,
    Approval,
    Replay,
    OneHolder,
    Fenced,
    Session,
    Key,
    Ends,
    Extraction,
    Conversation,
    Erasure,
    Serves,
}

impl Promise {
    pub fn wording(self) -> &'static str {
        match self {
            Self::Kept => "what was acknowledged of an execution is kept",
            Self::History => "an execution's events only grow",
            Self::AtMostOnce => "an at_most_once step proceeds at most once",
            Self::Approval => "a step that needs approval proceeds only with it",
            Self::Replay => "a finished step replays its outcome",
            Self::OneHolder => "a lease is sent to one worker",
            Self::Fenced => "a superseded lease is refused",
            Self::Session => "a session's executions run one at a time, in order",
            Self::Key => "a key gives one execution or extraction",
            Self::Ends => "every execution ends once faults stop, and is followed up",
            Self::Extraction => "an extraction keeps its attempts and ends once",
            Self::Conversation => "a conversation keeps its run, which has each part of it once",
            Self::Erasure => "an erased subject's runs are gone, and no other run is",
            Self::Serves => "the engine fails only when its disk does",
        }
    }
}

/// A step's result, or else its error or the reason for its denial.
pub type Outcome = Result<Option<Json>, Json>;

/// A lease that reached a worker. `turn` orders them as the engine did.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub execution: RunId,
    pub lease: Lease,
    pub turn: u64,
}

#[derive(Default)]
pub struct Book {
    pub executions: BTreeMap<Ticket, RunId>,
    pub endings: BTreeMap<RunId, ExecutionStatus>,
    pub events: BTreeMap<RunId, Vec<(Timestamp, ExecutionChange)>>,
    /// The steps that were told to proceed.
    pub started: BTreeMap<Ticket, (RunId, StepId)>,
    pub outcomes: BTreeMap<Ticket, (RunId, Outcome)>,
    /// Steps whose approval has been sent, answered or not.
    pub approving: BTreeSet<Ticket>,
    /// Steps whose approval or denial was acknowledged.
    pub decided: BTreeSet<Ticket>,
    pub grants: Vec<Grant>,
    /// Those that are between two calls. They are the agent's, so a restart spares them.
    pub workers: Vec<Worker>,
    pub extractions: BTreeMap<Ticket, Acknowledged>,
    pub served: Vec<super::subjects::Served>,
    pub gateway_key: String,
    pub conversations: [Conversation; CONVERSATIONS],
    /// An answer of this life said that the engine has failed.
    pub failure: Option<&'static str>,
    pub story: Vec<String>,
    pub broken: Vec<String>,
    pub last_number: u64,
}

impl Book {
    pub fn expect(&mut self, holds: bool, promise: Promise, about: impl Debug) {
        if !holds {
            self.broken.push(format!("broken: {}: {about:?}", promise.wording()));
        }
    }

    pub fn note(&mut self, event: impl Into<String>) {
        self.story.push(event.into());
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Calls race, so most refusals are in order. Callers name only what they were told of.
    pub fn refused(&mut self, action: &str, error: &Error) {
        let code = error.code();
        self.note(format!("{action}: {code}"));
        self.failure = self.failure.or(FAILURES.contains(&code).then_some(code));
        self.expect(!error.is_not_found(), Promise::Kept, (action, error));
        let is_bug = ["internal_error", "validation_error", "forbidden"].contains(&code);
        self.expect(!is_bug, Promise::Serves, (action, error));
    }

    pub fn created(&mut self, ticket: Ticket, id: RunId) {
        let first = self.executions.insert(ticket, id);
        self.expect(first.is_none_or(|first| first == id), Promise::Key, ticket);
    }

    pub fn ended(&mut self, id: RunId, status: ExecutionStatus) {
        let first = self.endings.insert(id, status);
        self.expect(first.is_none_or(|first| first == status), Promise::Kept, (id, status));
    }
}

/// What one action works with.
pub struct Hands {
    pub client: Client,
    pub book: Rc<RefCell<Book>>,
    pub random: Rng,
    /// Faults have stopped, those of workers too.
    pub is_calm: bool,
}

impl Hands {
    pub fn book(&self) -> RefMut<'_, Book> {
        self.book.borrow_mut()
    }

    pub fn mishap(&mut self, one_in: u8) -> bool {
        !self.is_calm && self.random.u8(..one_in) == 0
    }

    /// One of the last few, which are the likeliest to be under way.
    pub fn recent<T: Copy>(&mut self, all: &[T]) -> Option<T> {
        all.iter().rev().nth(self.random.usize(..all.len().clamp(1, 5))).copied()
    }
}
