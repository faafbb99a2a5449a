//! Passing lines both ways, and following each tool call from request to result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::task::AbortHandle;

use super::backlog::Backlog;
use super::catalog::Catalog;
use super::checking::Phase;
use super::message::{self, Message, Refusal, Request, RequestId, Scope, text_block};
use super::tasks::{self, Tasks};
use super::{GLANCE, Host, Link};
use crate::domain::id::RunId;
use crate::domain::json::raw::{Object, Raw, array};
use crate::domain::json::{Json, same_value};
use crate::gate::{Permit, ToolUse, random_name, step};

/// Of calls in progress, of those that wait for the client's input, and of tasks.
pub const MAX_CALLS: usize = 1024;

/// One session. Its owner must keep [`Proxy::record_steps`] running.
pub struct Proxy<H> {
    pub host: H,
    /// Random, and hexadecimal.
    pub(super) name: String,
    /// That of the latest guarded call.
    pub(super) run: Cell<Option<RunId>>,
    pub(super) catalog: Catalog,
    pub(super) backlog: Backlog,
    /// Whether a call may ever have been held, so that an approval may be open.
    pub(super) has_held: Cell<bool>,
    pub(super) has_client_left: Cell<bool>,
    pub(super) calls: RefCell<HashMap<RequestId, Stage>>,
    /// How many calls the guard has allowed, each of which ends as one step.
    pub(super) allowed: Cell<usize>,
    /// How many cancelled calls still await the guard's answer.
    pub(super) cancelled: Cell<usize>,
    pub(super) tasks: Tasks,
    /// Calls that the server answered with `input_required`, each with its `requestState`.
    paused: RefCell<VecDeque<(Json, Forwarded)>>,
}

/// What the client is to get of a line of the server's.
pub enum ForClient {
    Same,
    Amended(String),
    Nothing,
}

pub enum Stage {
    Checking { task: AbortHandle, phase: Rc<Cell<Phase>> },
    Forwarded(Forwarded),
}

/// A call that the server has been given. Whatever becomes of it, it ends as one step.
pub struct Forwarded {
    pub run: RunId,
    pub call: ToolUse,
    pub permit: Permit,
    pub since: Instant,
}

impl<H: Host> Proxy<H> {
    pub fn new(host: H) -> Self {
        Self {
            has_held: host.shares_run().into(),
            host,
            name: random_name(),
            run: Cell::default(),
            catalog: Catalog::new(),
            backlog: Backlog::default(),
            has_client_left: Cell::default(),
            calls: RefCell::default(),
            allowed: Cell::default(),
            cancelled: Cell::default(),
            tasks: Tasks::default(),
            paused: RefCell::default(),
        }
    }

    pub fn run(&self) -> Option<RunId> {
        self.run.get()
    }

    /// Roughly the bytes of memory that it holds of its client's and its server's.
    pub fn weight(&self) -> usize {
        let forwarded = |stage: &Stage| match stage {
            Stage::Forwarded(call) => call.weight(),
            Stage::Checking { .. } => 0,
        };
        let paused = |(state, call): &(Json, Forwarded)| state.text().len() + call.weight();
        self.calls.borrow().values().map(forwarded).sum::<usize>()
            + self.paused.borrow().iter().map(paused).sum::<usize>()
            + (self.catalog.weight.get() + self.backlog.weight() + self.tasks.weight())
    }

    /// `message` is what [`message::read`] made of `line`. A call is checked in a task of its own.
    pub async fn take_from_client(
        self: &Rc<Self>,
        message: Message,
        line: Vec<u8>,
        link: impl Link,
    ) -> Result<(), Refusal> {
        match message {
            Message::Call(request) => self.begin(request, line, link),
            Message::Other(sent, scope) => {
                self.notice(Raw::of(&sent), scope)?;
                link.forward(line, None).await;
                Ok(())
            }
        }
    }

    fn begin(
        self: &Rc<Self>,
        request: Request,
        line: Vec<u8>,
        link: impl Link,
    ) -> Result<(), Refusal> {
        let sent = Raw::of(&request.message);
        self.refuse_if_id_is_taken(sent, Some(&request.id))?;
        if self.calls.borrow().len() >= MAX_CALLS {
            return Err(Refusal::of(sent, format_args!("{MAX_CALLS} calls are in progress")));
        }
        let (id, phase) = (request.id.clone(), Rc::new(Cell::new(Phase::Preparing)));
        let task = self.host.spawn(self.clone().check(request, line, link, phase.clone()));
        self.calls.borrow_mut().insert(id, Stage::Checking { task, phase });
        Ok(())
    }

    /// The answer to such a request would be recorded as the result of the call.
    fn refuse_if_id_is_taken(&self, sent: Raw, id: Option<&RequestId>) -> Result<(), Refusal> {
        match id.is_some_and(|id| self.is_in_progress(id)) {
            true => Err(Refusal::of(sent, "its `id` is that of a call in progress")),
            false => Ok(()),
        }
    }

    /// Whether the answer to this request will end a call.
    pub fn is_in_progress(&self, id: &RequestId) -> bool {
        self.calls.borrow().contains_key(id) || self.tasks.is_fetched_by(id)
    }

    pub fn is_being_checked(&self, id: &RequestId) -> bool {
        matches!(self.calls.borrow().get(id), Some(Stage::Checking { .. }))
    }

    fn notice(&self, sent: Raw, scope: Scope) -> Result<(), Refusal> {
        for message in message::each(sent) {
            let Some(method) = message.get("method").string() else { continue };
            self.refuse_if_id_is_taken(sent, RequestId::of(message.get("id"), scope).as_ref())?;
            if method == "tools/list" {
                self.catalog.invalidate();
            } else if method == "tasks/result" {
                self.tasks.expect_result(message, scope);
            } else if let Some(id) = message::cancelled_by(message, scope) {
                self.cancel(&id);
            }
        }
        Ok(())
    }

    pub fn cancel(&self, id: &RequestId) {
        let stage = self.calls.borrow_mut().remove(id);
        if let Some(stage) = stage {
            self.abandon(stage, "The client cancelled the call, which may have run.");
        }
    }

    /// `sent` is what [`message::read_from_server`] made of a line.
    pub fn take_from_server(&self, sent: &Json, scope: Scope) -> ForClient {
        if self.catalog.take_answer(sent) {
            return ForClient::Nothing;
        }
        let mut amended = None;
        for message in message::each(Raw::of(sent)) {
            match message.get("method").string().as_deref() {
                Some("notifications/tools/list_changed") => self.catalog.invalidate(),
                Some(method) if method.starts_with("notifications/tasks") => {
                    self.follow_task(message.get("params"));
                }
                Some(_) => {}
                None => {
                    amended = self.conclude(message, scope).filter(|_| !Raw::of(sent).is_list());
                }
            }
        }
        amended.map_or(ForClient::Same, ForClient::Amended)
    }

    /// Records the answer to a call. Gives a line to send in its place, if the model has to be
    /// told of an edit.
    fn conclude(&self, answer: Raw, scope: Scope) -> Option<String> {
        let [id, result, error] = answer.pick(["id", "result", "error"]);
        let id = RequestId::of(id, scope)?;
        let Some(forwarded) = self.take_forwarded(&id).or_else(|| self.tasks.answered_by(&id))
        else {
            self.follow_task(result);
            return None;
        };
        let [kind, state] = result.pick(["resultType", "requestState"]);
        if kind.is("input_required") {
            self.pause(state.to_json(), forwarded);
            return None;
        }
        let note = forwarded.permit.edit_note();
        match tasks::handle_in(result) {
            Some(task) => self.begin_task(task, forwarded),
            None => self.backlog.push(forwarded.run, &forwarded.ended(result, error)),
        }
        let note = text_block(&note?);
        let content = result.present()?.get("content").items().into_iter().map(|it| it.to_string());
        let result = Object::replacing(result, "content", array(content.chain([note.to_string()])));
        Some(format!("{}\n", Object::replacing(answer, "result", result)))
    }

    fn take_forwarded(&self, id: &RequestId) -> Option<Forwarded> {
        let mut calls = self.calls.borrow_mut();
        calls.get(id).filter(|stage| matches!(stage, Stage::Forwarded(_)))?;
        let Stage::Forwarded(forwarded) = calls.remove(id)? else { return None };
        Some(forwarded)
    }

    fn pause(&self, state: Json, forwarded: Forwarded) {
        let mut paused = self.paused.borrow_mut();
        paused.push_back((state, forwarded));
        if paused.len() > MAX_CALLS
            && let Some((_, oldest)) = paused.pop_front()
        {
            self.abandon(Stage::Forwarded(oldest), "The tool asked for input, and got none.");
        }
    }

    /// Where among the paused calls the one lies that this request continues: the same tool and
    /// arguments, with the state that the server gave.
    pub(super) fn continued_by(&self, request: &Request, run: RunId) -> Option<usize> {
        if self.paused.borrow().is_empty() {
            return None;
        }
        let [state, responses] = request.params().pick(["requestState", "inputResponses"]);
        state.present().or(responses.present())?;
        let (state, ToolUse { tool, args, .. }) = (state.to_json(), &request.call);
        self.paused.borrow().iter().position(|(own, paused)| {
            paused.run == run && paused.call.is(tool, Some(args)) && same_value(own, &state)
        })
    }

    /// Each `input_required` lets one repeat through.
    pub(super) fn unpause(&self, request: &Request, run: RunId) -> Option<Forwarded> {
        let position = self.continued_by(request, run)?;
        self.paused.borrow_mut().remove(position).map(|(_, forwarded)| forwarded)
    }

    pub(super) fn abandon(&self, stage: Stage, why: &str) {
        match stage {
            Stage::Checking { phase, .. } if phase.get() == Phase::Asking => {
                phase.set(Phase::Cancelled);
                self.cancelled.update(|count| count + 1);
            }
            Stage::Checking { task, .. } => task.abort(),
            Stage::Forwarded(forwarded) => {
                self.backlog.push(forwarded.run, &forwarded.step().text("error", why))
            }
        }
    }

    /// The client has sent its last line. Calls that are being checked still go to the server, as
    /// they would with no proxy, but none waits for a person.
    pub async fn stop_asking(&self) {
        self.has_client_left.set(true);
        let is_held = |stage: &mut Stage| matches!(stage, Stage::Checking { phase, .. } if phase.get() == Phase::Held);
        for (_, stage) in self.calls.borrow_mut().extract_if(|_, stage| is_held(stage)) {
            self.abandon(stage, "");
        }
        while self.calls.borrow().values().any(|stage| matches!(stage, Stage::Checking { .. })) {
            tokio::time::sleep(GLANCE).await;
        }
    }

    pub fn abandon_calls(&self) {
        let tasks = self.tasks.take_all().map(Stage::Forwarded);
        for stage in self.calls.take().into_values().chain(tasks) {
            self.abandon(stage, "The session ended before the result came. The call may have run.");
        }
        for (_, forwarded) in self.paused.take() {
            self.abandon(Stage::Forwarded(forwarded), "The tool asked for input, and got none.");
        }
    }
}

impl Forwarded {
    pub fn ended(&self, result: Raw, error: Raw) -> Object {
        match (result.present(), error.present()) {
            (_, Some(error)) => self.step().json("error", error),
            (None, None) => self.step().text("error", "The answer had no result."),
            (Some(result), None) => {
                let failure =
                    result.get("isError").is_true().then_some("The tool reported an error.");
                self.step().json("output", result).text_if("error", failure)
            }
        }
    }

    fn step(&self) -> Object {
        let latency_ms = self.since.elapsed().as_micros() as f64 / 1e3;
        step::of_permitted(&self.call, &self.permit).json("latency_ms", latency_ms)
    }

    pub fn weight(&self) -> usize {
        let args = self.permit.edited_args.iter().chain([&self.call.args]);
        size_of::<Self>() + self.call.tool.len() + args.map(|it| it.text().len()).sum::<usize>()
    }
}
