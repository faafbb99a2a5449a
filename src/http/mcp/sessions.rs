//! The sessions' thread: finding a request's session, and ending those that are over.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::http::Method;
use foldhash::HashMap;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::exchange::{Exchange, GLANCE};
use super::reply::Reply;
use super::session::{IDLE, Session};
use super::{Caller, Job, Server, Stated};
use crate::domain::id::KeyId;
use crate::domain::json::nests_deeper_than;
use crate::domain::json::raw::Raw;
use crate::domain::spending::Subject;
use crate::engine::Whose;
use crate::gate::mcp::Host;
use crate::gate::mcp::message::{self, Message, Refusal, Scope};
use crate::gate::mcp::streamable::headers;

const SWEEP: Duration = Duration::from_secs(1);
/// At a shutdown, for the calls that servers have been given.
const GRACE: Duration = Duration::from_secs(3);
/// The memory budget bounds them in sum.
const MOST_FOR_ONE_KEY: usize = 1024;

/// What a session is found by, among those of its key.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Id(String),
    /// With the server's name.
    Stateless(String, Option<Subject>, Whose),
}

struct Sessions {
    by_key: HashMap<KeyId, HashMap<Name, Rc<Session>>>,
    /// How many requests there have been. Each is known by its number.
    exchanges: u64,
    /// Each session that is closing holds a clone, and nothing is ever sent.
    closing: mpsc::Sender<()>,
}

/// A status, and why.
type Refused = (u16, String);

pub(super) async fn serve(mut jobs: mpsc::UnboundedReceiver<Option<Job>>) {
    let (closing, mut all_closed) = mpsc::channel(1);
    let mut sessions = Sessions { by_key: HashMap::default(), exchanges: 0, closing };
    let mut sweeps = interval(SWEEP);
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut stopping_since = None;
    while stopping_since.is_none_or(|since: Instant| sessions.are_busy() && since.elapsed() < GRACE)
    {
        tokio::select! {
            job = jobs.recv() => match job {
                Some(Some(job)) => sessions.take(job),
                Some(None) => stopping_since = Some(Instant::now()),
                None => break,
            },
            _ = sweeps.tick() => sessions.close_where(is_over),
            () = sleep(GLANCE), if stopping_since.is_some() => {}
        }
    }
    sessions.close_where(|_| true);
    drop(sessions);
    all_closed.recv().await;
}

/// Each request in progress holds its session.
fn is_idle(session: &Rc<Session>) -> bool {
    Rc::strong_count(session) == 1
}

fn is_over(session: &Rc<Session>) -> bool {
    let _ = session.settle_memory(); // Its next request is refused, if there is still no room.
    let host = session.host();
    session.has_ended.get()
        || session.used_at.get().elapsed() > IDLE
        || !host.engine.is_still_valid(&host.key)
}

impl Sessions {
    fn are_busy(&self) -> bool {
        !self.by_key.values().flat_map(HashMap::values).all(is_idle)
    }

    fn take(&mut self, job: Job) {
        let Job { server, caller, method, stated, mut body, reply, held } = job;
        self.exchanges += 1;
        let scope = Scope(if stated.session.is_some() { 0 } else { self.exchanges });
        let message = match method {
            Method::POST => match read(&mut body, scope, &caller, &stated) {
                Ok(message) => Some(message),
                Err(answer) => return reply.finish(400, answer),
            },
            _ => None,
        };
        let sent = message.as_ref().map(|message| Raw::of(message.json()));
        let found = match &stated.session {
            Some(id) => self.find(&caller, &server.name, id),
            None => {
                let has_id = sent.is_some_and(|sent| sent.get("method").is("initialize"));
                self.open(caller, server, has_id)
            }
        };
        let session = match found {
            Ok(session) => session,
            Err((status, why)) => return reply.refuse(status, &why),
        };
        if method == Method::DELETE {
            return self.delete(session, reply);
        }
        if let Err(full) = session.settle_memory() {
            return reply.refuse(503, &full.to_string());
        }
        session.used_at.set(Instant::now());
        let exchange = Exchange::new(session.clone(), self.exchanges, scope, stated, reply, held);
        match message {
            Some(message) => session.host().spawn(exchange.post(message, body)),
            None => session.host().spawn(exchange.get()),
        };
    }

    /// Another key's session is as unknown as one that has ended.
    fn find(&self, caller: &Caller, server: &str, id: &str) -> Result<Rc<Session>, Refused> {
        let own = self.by_key.get(&caller.who.caller.key);
        let found = own.and_then(|own| own.get(&Name::Id(id.into())));
        let found =
            found.filter(|session| session.server.name == server && !session.has_ended.get());
        let session = found.ok_or((404, "this session has ended; start a new one".into()))?;
        let host = session.host();
        let names_run = matches!(caller.whose, Whose::Run(_) | Whose::Session(_));
        if names_run && caller.whose != host.whose && host.key.run.is_none()
            || caller.subject.is_some() && caller.subject != host.subject
        {
            let why = "a session keeps the run and the subject that it began with; start a new one";
            return Err((400, why.into()));
        }
        Ok(session.clone())
    }

    fn open(
        &mut self,
        caller: Caller,
        server: Arc<Server>,
        has_id: bool,
    ) -> Result<Rc<Session>, Refused> {
        let own = self.by_key.entry(caller.who.caller.key).or_default();
        let shared =
            Name::Stateless(server.name.clone(), caller.subject.clone(), caller.whose.clone());
        if let Some(session) = own.get(&shared).filter(|_| !has_id) {
            return Ok(session.clone());
        }
        // Clients often leave without a word, so the session that has been idle longest makes way.
        if own.len() >= MOST_FOR_ONE_KEY {
            let idle = own.iter().filter(|(_, session)| is_idle(session));
            let oldest =
                idle.min_by_key(|(_, session)| session.used_at.get()).map(|it| it.0.clone());
            let busy =
                || (429, format!("this key has {MOST_FOR_ONE_KEY} sessions in use; end one"));
            close(oldest.and_then(|name| own.remove(&name)).ok_or_else(busy)?, &self.closing, None);
        }
        let session =
            Session::new(caller, server, has_id).map_err(|full| (503, full.to_string()))?;
        own.insert(session.id.clone().map_or(shared, Name::Id), session.clone());
        Ok(session)
    }

    fn delete(&mut self, session: Rc<Session>, reply: Reply) {
        let own = self.by_key.get_mut(&session.host().key.key);
        own.zip(session.id.clone()).and_then(|(own, id)| own.remove(&Name::Id(id)));
        close(session, &self.closing, Some(reply));
    }

    fn close_where(&mut self, is_over: impl Fn(&Rc<Session>) -> bool) {
        self.by_key.retain(|_, own| {
            let over = own.extract_if(|_, session| is_over(session));
            over.for_each(|(_, session)| close(session, &self.closing, None));
            !own.is_empty()
        });
    }
}

fn close(session: Rc<Session>, closing: &mpsc::Sender<()>, reply: Option<Reply>) {
    session.end();
    let (own, closing) = (session.clone(), closing.clone());
    session.host().spawn(async move {
        own.close().await;
        reply.inspect(|reply| reply.finish(200, String::new()));
        drop(closing);
    });
}

/// An error is the answer for the client.
fn read(
    body: &mut [u8],
    scope: Scope,
    caller: &Caller,
    stated: &Stated,
) -> Result<Message, String> {
    let message = message::read(body, scope).map_err(Refusal::into_answer)?;
    let (sent, depth) = (Raw::of(message.json()), caller.backend.limits.json_depth);
    if nests_deeper_than(sent.source(), depth) {
        return Err(
            Refusal::of(sent, format_args!("it nests deeper than {depth} levels")).into_answer()
        );
    }
    match headers::contradiction(sent, stated.method.as_deref(), stated.name.as_deref()) {
        Some(header) => {
            let why = format!("the header {header} differs from the message");
            Err(message::error(sent.get("id").source(), headers::MISMATCH, &why).to_string())
        }
        None => Ok(message),
    }
}
