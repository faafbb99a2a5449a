//! Passing lines both ways, and following each tool call from request to result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::OnceCell;
use tokio::task::{AbortHandle, spawn_local};

use super::GLANCE;
use super::backlog::Backlog;
use super::catalog::Catalog;
use super::checking::Phase;
use super::lines::{Inlet, Outlet};
use super::message::{self, Message, Refusal, Request, RequestId, text_block};
use super::tasks::{self, Tasks};
use crate::cli::client::{Object, Raw, array};
use crate::cli::guard::gate::{Gate, Permit, ToolUse};
use crate::cli::guard::spool::Spool;
use crate::cli::guard::{random_name, step};
use crate::cli::{CommandResult, terminal};
use crate::domain::json::{Json, same_value};

/// Of calls in progress, of those that wait for the client's input, and of tasks.
pub const MAX_CALLS: usize = 1024;

pub struct Proxy {
    pub gate: Gate,
    pub to_client: Outlet,
    pub to_server: Outlet,
    /// The run's `external_id`. The run starts with the first call.
    pub name: String,
    pub goal: String,
    pub session: Option<String>,
    pub run: OnceCell<String>,
    pub catalog: Catalog,
    pub backlog: Backlog,
    pub spool: Spool,
    /// Whether a call has ever been held, so that an approval may be open.
    pub has_held: Cell<bool>,
    pub has_client_left: Cell<bool>,
    pub calls: RefCell<HashMap<RequestId, Stage>>,
    /// How many calls the guard has allowed, each of which ends as one step.
    pub allowed: Cell<usize>,
    /// How many cancelled calls still await the guard's answer.
    pub cancelled: Cell<usize>,
    pub tasks: Tasks,
    /// Calls that the server answered with `input_required`, each with its `requestState`.
    paused: RefCell<VecDeque<(Json, Forwarded)>>,
}

pub enum Stage {
    Checking { task: AbortHandle, phase: Rc<Cell<Phase>> },
    Forwarded(Forwarded),
}

/// A call that the server has been given. Whatever becomes of it, it ends as one step.
pub struct Forwarded {
    pub call: ToolUse,
    pub permit: Permit,
    pub since: Instant,
}

impl Proxy {
    pub fn new(
        gate: Gate,
        goal: String,
        session: Option<String>,
        to_client: Outlet,
        to_server: Outlet,
    ) -> Self {
        let name = format!("mcp:{}", random_name());
        Self {
            spool: Spool::of(&gate, &name),
            gate,
            to_client,
            to_server,
            name,
            goal,
            session,
            run: OnceCell::new(),
            catalog: Catalog::new(),
            backlog: Backlog::default(),
            has_held: Cell::default(),
            has_client_left: Cell::default(),
            calls: RefCell::default(),
            allowed: Cell::default(),
            cancelled: Cell::default(),
            tasks: Tasks::default(),
            paused: RefCell::default(),
        }
    }

    pub async fn relay_client(self: &Rc<Self>, mut lines: Inlet) -> CommandResult {
        while let Some(mut line) = lines.next().await? {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let taken = message::read(&mut line).and_then(|message| match message {
                Message::Call(request) => self.begin(request, line).map(|()| None),
                Message::Other(sent) => self.notice(Raw::of(&sent)).map(|()| Some(line)),
            });
            match taken {
                Ok(None) => {}
                Ok(Some(line)) => self.to_server.send(line).await,
                Err(Refusal { why, reply }) => {
                    terminal::note(format_args!("checkrein: a message was refused: {why}"));
                    if let Some(reply) = reply {
                        self.to_client.send(reply).await;
                    }
                }
            }
        }
        Ok(())
    }

    fn begin(self: &Rc<Self>, request: Request, line: Vec<u8>) -> Result<(), Refusal> {
        let sent = Raw::of(&request.message);
        self.refuse_if_id_is_taken(sent, sent)?;
        if self.calls.borrow().len() >= MAX_CALLS {
            return Err(Refusal::of(sent, format_args!("{MAX_CALLS} calls are in progress")));
        }
        let (id, phase) = (request.id.clone(), Rc::new(Cell::new(Phase::Preparing)));
        let task = spawn_local(self.clone().check(request, line, phase.clone())).abort_handle();
        self.calls.borrow_mut().insert(id, Stage::Checking { task, phase });
        Ok(())
    }

    /// The answer to such a request would be recorded as the result of the call.
    fn refuse_if_id_is_taken(&self, sent: Raw, request: Raw) -> Result<(), Refusal> {
        match RequestId::of(request.get("id")) {
            Some(id) if self.calls.borrow().contains_key(&id) || self.tasks.is_fetched_by(&id) => {
                Err(Refusal::of(sent, "its `id` is that of a call in progress"))
            }
            _ => Ok(()),
        }
    }

    fn notice(&self, sent: Raw) -> Result<(), Refusal> {
        for message in message::each(sent) {
            let Some(method) = message.get("method").string() else { continue };
            self.refuse_if_id_is_taken(sent, message)?;
            if method == "tools/list" {
                self.catalog.invalidate();
            } else if method == "tasks/result" {
                self.tasks.expect_result(message);
            } else if method == "notifications/cancelled"
                && let Some(id) = RequestId::of(message.get("params").get("requestId"))
                && let Some(stage) = self.calls.borrow_mut().remove(&id)
            {
                self.abandon(stage, "The client cancelled the call, which may have run.");
            }
        }
        Ok(())
    }

    pub async fn relay_server(&self, mut lines: Inlet) -> CommandResult {
        while let Some(line) = lines.next().await? {
            let sent =
                Json::parse(&String::from_utf8_lossy(&line)).unwrap_or_else(|_| Json::null());
            if self.catalog.take_answer(&sent) {
                continue;
            }
            let mut amended = None;
            for message in message::each(Raw::of(&sent)) {
                match message.get("method").string().as_deref() {
                    Some("notifications/tools/list_changed") => self.catalog.invalidate(),
                    Some(method) if method.starts_with("notifications/tasks") => {
                        self.follow_task(message.get("params"));
                    }
                    Some(_) => {}
                    None => amended = self.conclude(message).filter(|_| !Raw::of(&sent).is_list()),
                }
            }
            self.to_client.send(amended.map_or(line, String::into_bytes)).await;
        }
        Ok(())
    }

    /// Records the answer to a call. Gives a line to send in its place, if the model has to be
    /// told of an edit.
    fn conclude(&self, answer: Raw) -> Option<String> {
        let [id, result, error] = answer.pick(["id", "result", "error"]);
        let id = RequestId::of(id)?;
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
        let edit = forwarded.permit.edited_args.clone();
        match tasks::handle_in(result) {
            Some(task) => self.begin_task(task, forwarded),
            None => self.backlog.push(&forwarded.ended(result, error)),
        }
        let args = Raw::of(&edit?).compact();
        let note =
            text_block(&format!("A person changed this call's arguments. It ran with: {args}"));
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
    pub fn continued_by(&self, request: &Request) -> Option<usize> {
        let state = request.params().get("requestState");
        state.present().or(request.params().get("inputResponses").present())?;
        let (state, ToolUse { tool, args, .. }) = (state.to_json(), &request.call);
        self.paused.borrow().iter().position(|(own, Forwarded { call, .. })| {
            call.tool == *tool && same_value(own, &state) && same_value(&call.args, args)
        })
    }

    /// Each `input_required` lets one repeat through.
    pub fn unpause(&self, request: &Request) -> Option<Forwarded> {
        let position = self.continued_by(request)?;
        self.paused.borrow_mut().remove(position).map(|(_, forwarded)| forwarded)
    }

    pub fn abandon(&self, stage: Stage, why: &str) {
        match stage {
            Stage::Checking { phase, .. } if phase.get() == Phase::Asking => {
                phase.set(Phase::Cancelled);
                self.cancelled.update(|count| count + 1);
            }
            Stage::Checking { task, .. } => task.abort(),
            Stage::Forwarded(forwarded) => self.backlog.push(&forwarded.step().text("error", why)),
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
        self.to_server.close().await;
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
        let args = self.permit.edited_args.as_ref().unwrap_or(&self.call.args).clone();
        let step = step::of(&ToolUse::new(self.call.tool.clone(), args));
        let step = step.json("latency_ms", self.since.elapsed().as_micros() as f64 / 1e3);
        step.text_if("approval_id", self.permit.approval.as_ref())
    }
}
