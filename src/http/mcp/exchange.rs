//! One request of a client's, the request that passes it on, and the messages that come back.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::time::{sleep, timeout};

use super::reply::Reply;
use super::session::Session;
use super::{Held, Stated};
use crate::domain::json::Json;
use crate::domain::json::raw::{Raw, array};
use crate::engine::{Buffer, Direction};
use crate::gate::mcp::message::{self, Message, Refusal, Scope};
use crate::gate::mcp::streamable::{Event, Response, Unanswered, error_in, failure, headers};
use crate::gate::mcp::{ForClient, Host, Link};

/// How often it looks whether its client or its session has gone.
pub(super) const GLANCE: Duration = Duration::from_millis(200);
/// No request has an id here, so an answer ends no call.
const NO_SCOPE: Scope = Scope(u64::MAX);

pub(super) struct Exchange {
    session: Rc<Session>,
    number: u64,
    scope: Scope,
    stated: Stated,
    reply: Reply,
    unanswered: RefCell<Unanswered>,
    held: RefCell<Held>,
}

impl Exchange {
    pub fn new(
        session: Rc<Session>,
        number: u64,
        scope: Scope,
        stated: Stated,
        reply: Reply,
        held: Held,
    ) -> Rc<Self> {
        if stated.version.is_some() {
            session.version.replace(stated.version.clone());
        }
        Rc::new(Self {
            session,
            number,
            scope,
            stated,
            reply,
            unanswered: RefCell::default(),
            held: held.into(),
        })
    }

    pub async fn post(self: Rc<Self>, message: Message, line: Vec<u8>) {
        let (session, sent) = (self.session.clone(), Raw::of(message.json()));
        let requests = Unanswered::of(sent, self.scope);
        let ids = Vec::from_iter(requests.ids().cloned());
        if session.has_ended.get() {
            return self.reply.refuse(404, "this session has ended; start a new one");
        } else if !session.open_requests(&ids, self.number) {
            let refusal = Refusal::of(sent, "its `id` is that of a call in progress");
            return self.reply.finish(400, refusal.into_answer());
        }
        self.unanswered.replace(requests);
        if let Err(refusal) = session.proxy.take_from_client(message, line, self.clone()).await {
            return self.reply.finish(400, refusal.into_answer());
        }
        // A call that is being checked has a task of its own. It must not run for a client that
        // has left, who could never learn that it had.
        let exchange = Rc::downgrade(&self);
        drop(self);
        while let Some(own) = exchange.upgrade() {
            let Some(id) = ids.first().filter(|id| session.proxy.is_being_checked(id)) else {
                return;
            };
            if own.reply.is_over() {
                return session.proxy.cancel(id);
            }
            drop(own);
            sleep(GLANCE).await;
        }
    }

    /// The server's own stream, or the rest of one that has broken.
    pub async fn get(self: Rc<Self>) {
        let (mut headers, mut stream) = (self.headers(), self.number);
        if let Some(given) = &self.stated.last_event {
            let Some((first, id)) = self.session.verified(given) else {
                return self.reply.refuse(400, "`Last-Event-ID` names no event of this session");
            };
            headers::add(&mut headers, headers::LAST_EVENT, id);
            stream = first;
        }
        self.relay(Method::GET, headers, None, stream).await;
    }

    fn headers(&self) -> HeaderMap {
        self.session.headers(self.stated.version.as_deref())
    }

    fn headers_for(&self, line: &[u8], name: Option<&str>, schema: Option<&Json>) -> HeaderMap {
        let mut headers = self.headers();
        if headers::is_stateless(self.stated.version.as_deref()) {
            headers::repeat(&mut headers, Raw::of(&message::read_from_server(line)), name, schema);
        }
        headers
    }

    /// `stream` is the exchange that began the stream.
    async fn relay(&self, method: Method, headers: HeaderMap, body: Option<Vec<u8>>, stream: u64) {
        self.reply.name_run(self.session.proxy.run());
        let passing = async {
            let response = self.send(method, headers, body).await?;
            self.pass_on(response, stream).await
        };
        tokio::select! {
            passed = passing => if let Err(why) = passed {
                self.fail(502, &failure(&why), None).await;
            },
            () = self.abandoned() => self.unanswered.borrow().ids().for_each(|id| self.session.proxy.cancel(id)),
        }
        if self.is_handshake() && !self.unanswered.borrow().is_empty() {
            self.session.end();
        }
    }

    /// Resolves once no one needs what the server has still to say.
    async fn abandoned(&self) {
        let Self { session, reply, unanswered, .. } = self;
        while !session.has_ended.get() {
            let has_call = unanswered.borrow().ids().any(|id| session.proxy.is_in_progress(id));
            match reply.is_over() {
                // Only with no session is that how a client cancels. Otherwise the result is recorded.
                true if !has_call || session.id.is_none() => return,
                true => {}
                false if !has_call && !session.host().engine.is_ready() => return,
                false => session.used_at.set(Instant::now()),
            }
            sleep(GLANCE).await;
        }
    }

    fn is_handshake(&self) -> bool {
        self.stated.session.is_none() && self.session.id.is_some()
    }

    async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, String> {
        let session = &self.session;
        let sent = session.server.endpoint.send(method, headers, body).await;
        let is_success = sent.as_ref().is_ok_and(Response::is_success);
        if self.is_handshake() && !is_success {
            session.has_ended.set(true);
        }
        let mut response = sent?;
        if let Some(id) = session.id.as_ref().filter(|_| self.is_handshake() && is_success) {
            session.id_at_server.replace(response.session.take());
            self.reply.name_session(id);
        } else if response.status == 404 && session.id_at_server.take().is_some() {
            self.reply.refuse(404, "the MCP server has ended this session; start a new one");
            session.end();
        }
        Ok(response)
    }

    async fn next(&self, response: &mut Response) -> Result<Option<(Event, Buffer)>, String> {
        let mut memory = self.session.host().engine.buffer(Direction::Out);
        let event = response.next(|bytes| memory.fit_to(bytes)).await?;
        // Only a stream waits for its client with the server's connection open.
        if response.is_stream() && event.is_some() {
            let (_, call) = &mut *self.held.borrow_mut();
            call.fit_buffers(response.buffer_bytes()).map_err(|full| full.to_string())?;
        }
        Ok(event.map(|event| (event, memory)))
    }

    async fn pass_on(&self, mut response: Response, stream: u64) -> Result<(), String> {
        let status = response.status;
        if !response.is_success() {
            let body = self.next(&mut response).await?.map(|(event, _)| event.data);
            let body = message::read_from_server(body.unwrap_or_default().as_bytes());
            self.fail(status, &error_in(status, &body), Some(&body)).await;
            return Ok(());
        }
        if response.is_stream() {
            self.reply.open_stream();
        }
        let mut can_resume = false;
        let ended = loop {
            match self.next(&mut response).await {
                Ok(Some((event, memory))) => {
                    can_resume |= event.id.is_some() && self.session.id.is_some();
                    self.pass_event(event, memory, status, stream).await;
                }
                Ok(None) => break Err("the MCP server gave no answer".into()),
                Err(why) => break Err(why),
            }
        };
        // A call whose stream the client can resume stays in progress.
        if self.unanswered.borrow().is_empty() || can_resume && self.reply.is_streaming() {
            self.unanswered.take();
            self.reply.finish(status, String::new());
            return Ok(());
        }
        ended
    }

    async fn pass_event(&self, mut event: Event, memory: Buffer, status: u16, stream: u64) {
        let (session, sent) = (&self.session, message::read_from_server(event.data.as_bytes()));
        let scope = if session.awaits(stream) { self.scope } else { NO_SCOPE };
        let amended = match session.proxy.take_from_server(&sent, scope) {
            ForClient::Same => event.id.as_ref().and_then(|id| session.amended(id)),
            ForClient::Nothing => Some(String::new()),
            ForClient::Amended(line) => {
                event.id.iter().for_each(|id| session.keep_amended(id.clone(), line.clone()));
                Some(line)
            }
        };
        event.data = amended.unwrap_or(event.data);
        event.id = event.id.filter(|_| session.id.is_some());
        event.id = event.id.map(|id| session.signed(stream, &id).into());
        let is_answer = self.unanswered.borrow_mut().strike(Raw::of(&sent));
        if Raw::of(&sent).get("method").present().is_none() {
            self.await_steps().await;
        }
        if is_answer && !self.reply.is_streaming() {
            return self.reply.finish(status, event.data);
        }
        self.reply.send(event, Some(memory)).await;
        if is_answer && self.unanswered.borrow().is_empty() {
            self.reply.finish(status, String::new());
        }
    }

    /// So that no crash can lose the step of a result that the client has seen. If it cannot be
    /// recorded now, it is the next call that is held up.
    async fn await_steps(&self) {
        let _ = timeout(self.session.host().timeout(), self.session.proxy.await_backlog()).await;
    }

    /// Ends each request with `error`. The client gets the server's own `body`, if it can use that.
    async fn fail(&self, status: u16, error: &Json, body: Option<&Json>) {
        let answers = self.unanswered.borrow_mut().fail(error);
        for answer in &answers {
            self.session
                .proxy
                .take_from_server(&message::read_from_server(answer.as_bytes()), self.scope);
        }
        self.await_steps().await;
        let body = body
            .filter(|body| Raw::of(body).get("error").is_object() && !self.reply.is_streaming());
        self.reply.finish(
            status,
            body.map_or_else(|| together(answers, error), |body| body.text().into()),
        );
    }
}

/// The answers to one POST as its body, or else an answer to no request.
fn together(mut answers: Vec<String>, error: &Json) -> String {
    match answers.len() {
        0 => message::envelope().json("id", "null").json("error", error.text()).to_string(),
        1 => answers.remove(0),
        _ => array(answers),
    }
}

impl Link for Rc<Exchange> {
    async fn answer(&self, line: String) {
        self.unanswered.take();
        self.reply.name_run(self.session.proxy.run());
        self.reply.finish(200, line);
    }

    async fn notify(&self, data: String) {
        self.reply.name_run(self.session.proxy.run());
        self.reply.open_stream();
        self.reply.send(Event { data, ..Event::default() }, None).await;
    }

    async fn forward(&self, line: Vec<u8>, schema: Option<&Json>) {
        let headers = self.headers_for(&line, self.stated.name.as_deref(), schema);
        self.relay(Method::POST, headers, Some(line), self.number).await;
    }

    async fn ask(&self, line: String) {
        let (proxy, headers) = (&self.session.proxy, self.headers_for(line.as_bytes(), None, None));
        let mut own =
            Unanswered::of(Raw::of(&message::read_from_server(line.as_bytes())), NO_SCOPE);
        let mut error = failure("no list came");
        let reading = async {
            let mut response = self.send(Method::POST, headers, Some(line.into())).await?;
            while !own.is_empty()
                && let Some((event, _memory)) = self.next(&mut response).await?
            {
                let sent = message::read_from_server(event.data.as_bytes());
                if !response.is_success() {
                    error = error_in(response.status, &sent);
                }
                own.strike(Raw::of(&sent));
                proxy.take_from_server(&sent, NO_SCOPE);
            }
            Ok::<_, String>(())
        };
        let error = reading.await.map_or_else(|why| failure(&why), |()| error);
        for answer in own.fail(&error) {
            proxy.take_from_server(&message::read_from_server(answer.as_bytes()), NO_SCOPE);
        }
    }
}

/// Its call was cancelled, or its session or this server has ended.
impl Drop for Exchange {
    fn drop(&mut self) {
        self.session.close_requests(self.number);
        let _ = self.session.settle_memory(); // If there is no room, its next request is refused.
        let error = failure("the request was cancelled, or its session has ended");
        match self.unanswered.get_mut().fail(&error) {
            none if none.is_empty() && self.reply.is_streaming() => {}
            answers => {
                let status = if answers.is_empty() { 503 } else { 200 };
                self.reply.finish(status, together(answers, &error));
            }
        }
    }
}
