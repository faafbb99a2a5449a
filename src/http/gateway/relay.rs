//! One turn: asking the provider, passing its text on, and asking again after a block.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::BoxBody;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_ENCODING, HeaderMap};
use reqwest::{Response, StatusCode};
use tokio::time::{Instant, timeout};

use super::charging::{Answered, Charging};
use super::client::{Client, TICK, left};
use super::decoding::Decoder;
use super::headers;
use super::judging::Judged;
use super::pace::{BYTES_PER_TURN, Pace};
use super::refusal::{Refusal, broken, unreachable};
use super::room::{GRAIN, Memory, Socket};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::llm::{Call, Exchange, Failure, Request, Route};
use crate::engine::{Conversant, Direction, Engine, MeteredCall, Turn, Whose};
use crate::http::request::incoming::{Incoming, LARGE_BODY};
use crate::http::server::Services;
use crate::http::server::connections::Link;
use crate::http::server::turns::spawn_for_request;
use crate::outbound::providers::{Forwarder, Unanswered};
use crate::outbound::read_buffer::ReadBuffer;

/// After a block, the model is asked again this many times.
const MOST_RETRIES: usize = 2;
/// A model may think this long before it writes.
const LONGEST_SILENCE: Duration = Duration::from_mins(30);
/// For a list of models, a count of tokens, or the body of an error.
const LONGEST_SHORT_ANSWER: Duration = Duration::from_mins(1);
const LARGEST_SHORT_ANSWER: usize = 4 << 20;
/// What a stream's channel and Actix hold for a client that does not read.
const MOST_UNSENT_BYTES: usize = 96 << 10;

/// Where a request goes.
pub(super) struct Upstream {
    pub forwarder: Rc<Forwarder>,
    pub route: Route,
    pub headers: HeaderMap,
    pub memory: Memory,
    pub pace: Pace,
    pub _socket: Socket,
}

pub(super) struct Relay {
    pub services: Rc<Services>,
    pub turn: Turn,
    /// Large ones are worked on in the pool.
    pub exchange: Arc<Mutex<Exchange>>,
    pub context: Option<Json>,
    upstream: Upstream,
    charging: Charging,
    pub client: Client,
    /// What the client has yet to be sent.
    out: Vec<u8>,
}

/// A call that the provider has begun to answer.
struct Try {
    held: MeteredCall,
    answer: Response,
    began: Instant,
}

/// What the time of some work on an exchange grows with.
#[derive(Clone, Copy, PartialEq)]
enum Reads {
    Answer,
    /// And the answer.
    Request,
}

/// What ends a wait early.
#[derive(Clone, Copy, PartialEq)]
enum EndsWith {
    /// For work that sees a stop by itself, and can say more of it.
    Client,
    ClientOrRun,
    /// A stop, a stream's client leaving, or the provider's silence.
    Call,
}

/// Why a try has no answer to read.
enum NoAnswer {
    Failed(Failure),
    /// The provider has refused it.
    Refused(Box<HttpResponse<Vec<u8>>>),
}

impl<Cause: Into<Failure>> From<Cause> for NoAnswer {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause.into())
    }
}

impl From<Unanswered> for Failure {
    fn from(Unanswered { was_sent, cause }: Unanswered) -> Self {
        if was_sent { broken(cause) } else { unreachable(&cause) }
    }
}

fn decoder_for(answer: &Response) -> Result<Option<Decoder>, Failure> {
    let encodings = answer.headers().get_all(CONTENT_ENCODING).iter().map(|own| own.as_bytes());
    Decoder::new(encodings, LARGEST_SHORT_ANSWER).map_err(broken)
}

impl Upstream {
    /// For a route that costs nothing.
    pub async fn pass_free(
        self,
        engine: &Engine,
        body: Option<Vec<u8>>,
    ) -> Result<HttpResponse, Refusal> {
        let sending = timeout(
            LONGEST_SHORT_ANSWER,
            self.forwarder.send(&self.route, self.headers.clone(), body),
        );
        let answer = sending.await.map_err(|_| broken("none came in time"))??;
        Ok(read_short(engine.clone(), self.forwarder, answer, None).await?.map_into_boxed_body())
    }
}

/// An answer that is passed on as it is.
async fn read_short(
    engine: Engine,
    forwarder: Rc<Forwarder>,
    mut answer: Response,
    run: Option<RunId>,
) -> Result<HttpResponse<Vec<u8>>, Failure> {
    // A client that followed it would go round us.
    if answer.status().is_redirection() && answer.status() != StatusCode::NOT_MODIFIED {
        return Err(unreachable(
            "it answered with a redirect; put the new address in its `base_url`",
        ));
    }
    let (head, mut decoder) = (headers::to_client(&answer, &forwarder, run), decoder_for(&answer)?);
    let (mut body, mut memory) = (Vec::new(), engine.buffer(Direction::Out));
    let reading = async {
        while let Some(chunk) = answer.chunk().await.map_err(Unanswered::from)? {
            let decoded =
                decoder.as_mut().map(|own| own.piece(&chunk)).transpose().map_err(broken)?;
            body.extend_from_slice(decoded.as_deref().unwrap_or(&chunk));
            if body.len() > LARGEST_SHORT_ANSWER {
                return Err(broken(format_args!("it is over {LARGEST_SHORT_ANSWER} bytes")));
            } else if body.len() > GRAIN && !memory.fit_to(body.len()) {
                return Err(memory.refusal().into());
            }
        }
        Ok(())
    };
    timeout(LONGEST_SHORT_ANSWER, reading).await.map_err(|_| broken("it came too slowly"))??;
    forwarder.hide_key(&mut body);
    if matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        let text = String::from_utf8_lossy(&body);
        let shown = forwarder.unless_quoting(&text);
        if shown != text {
            return Err(Failure::new(answer.status().as_u16(), "provider_refused", shown));
        }
    }
    Ok(head.set_body(body))
}

impl Relay {
    pub async fn begin(
        call: &Incoming,
        upstream: Upstream,
        who: Conversant,
        whose: Whose,
        request: Request,
    ) -> Result<Box<Self>, Refusal> {
        let (services, context) = (call.services.clone(), headers::context(&call.request)?);
        let (engine, project) = (&services.engine, who.caller.project);
        let charging =
            Charging::new(engine, project, &upstream.forwarder.provider, &request, who.settings())
                .await?;
        let begun = engine.begin_turn(who, whose, request).await;
        let (turn, exchange) = begun.map_err(|(run, error)| Refusal { run, ..error.into() })?;
        let client = Client::new(Link::of(&call.request).has_left.clone());
        let (exchange, out) = (Arc::new(Mutex::new(exchange)), Vec::new());
        Ok(Box::new(Self { services, turn, exchange, context, upstream, charging, client, out }))
    }

    pub async fn answer(mut self: Box<Self>) -> Result<HttpResponse, Refusal> {
        let run = Some(self.turn.run);
        let first = match self.ask().await {
            Ok(first) => first,
            Err(NoAnswer::Refused(refusal)) => return Ok(refusal.map_into_boxed_body()),
            Err(NoAnswer::Failed(failure)) => return Err(Refusal { failure, run }),
        };
        let mut head = headers::to_client(&first.answer, &self.upstream.forwarder, run);
        let (content_type, is_stream) = {
            let exchange = self.exchange.lock();
            (exchange.content_type(), exchange.request().is_stream)
        };
        head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if !is_stream {
            self.converse(first).await.map_err(|failure| Refusal { failure, run })?;
            self.upstream.forwarder.hide_key(&mut self.out);
            return Ok(head.set_body(BoxBody::new(self.out)));
        }
        // In a task of its own, so that a stop cuts the call though the client has stopped reading.
        let (chunks, engine) = (self.client.begin_stream(), self.services.engine.clone());
        spawn_for_request(async move { engine.with_shared_syncs(self.stream(first)).await });
        Ok(head.set_body(BoxBody::new(chunks)))
    }

    async fn stream(mut self: Box<Self>, first: Try) {
        if let Err(failure) = self.converse(first).await {
            self.exchange.lock().fail(&failure, &mut self.out);
        }
        let last = self.take_out();
        // A client that has stopped reading keeps no more than what it has yet to read.
        let (held, sending) = (last.len(), self.client.send(last));
        let mut memory = self.into_memory();
        if memory.keep_only(held).is_ok() {
            sending.await;
        }
    }

    fn into_memory(self) -> Memory {
        self.upstream.memory
    }

    /// Leaves the end of the answer in `out`.
    async fn converse(&mut self, first: Try) -> Result<(), Failure> {
        let (mut next, mut retries) = (Some(first), 0);
        while let Some(Try { held, answer, began }) = next {
            let calls = self.read(answer).await;
            // Boxed, so that an open stream holds no room for what comes after it.
            next = Box::pin(self.conclude(held, began, calls, retries < MOST_RETRIES)).await?;
            retries += 1;
        }
        Ok(())
    }

    /// Charges a try and judges it. Gives the next try, if the model is asked again.
    async fn conclude(
        &mut self,
        held: MeteredCall,
        began: Instant,
        calls: Result<Vec<Call>, (Failure, bool)>,
        may_retry: bool,
    ) -> Result<Option<Try>, Failure> {
        let (provider, took) = (self.upstream.forwarder.provider.clone(), began.elapsed());
        let bytes = self.exchange.lock().held_bytes();
        let room = match bytes > BYTES_PER_TURN {
            true => Some(self.services.gateway.settling(bytes).await),
            false => None,
        };
        // Thousands can fail in the same instant.
        if room.is_some() || calls.is_err() {
            self.upstream.pace.turn().await;
        }
        let answered = self.work(Reads::Answer, move |exchange, _| {
            let (given, failure, is_final) = match &calls {
                Ok(calls) => (&calls[..], None, true),
                Err((failure, is_final)) => (&[][..], Some(failure), *is_final),
            };
            let answered = Answered::new(exchange, given, &provider, failure, is_final, took);
            (answered, calls.map_err(|(failure, _)| failure))
        });
        let (answered, calls) = answered.await?;
        if let Err(failure) = &calls
            && answered.is_refusal
        {
            held.release().await?;
            return Err(failure.clone());
        }
        let report = self.charging.step_of(&self.services.engine, &held, answered).await;
        let tokens = report.tokens;
        let calls = match calls {
            Ok(calls) if !self.client.has_left() => calls,
            unwanted => {
                held.settle(report).await?;
                return Err(unwanted.err().unwrap_or_else(left));
            }
        };
        let judged = self.judge(held, report, calls, room).await?;
        let (can_ask_again, forces_call) = {
            let exchange = self.exchange.lock();
            (exchange.can_ask_again(), exchange.request().forces_call)
        };
        match judged.refusal_of_all() {
            Some(_) if can_ask_again && may_retry && !judged.is_pending => {}
            Some(why) if forces_call => {
                self.turn.sync().await?;
                return Err(Failure::new(403, "tool_call_refused", why));
            }
            _ => return self.deliver(judged, tokens).await.map(|()| None),
        }
        self.work(Reads::Answer, move |exchange, _| exchange.ask_again(&judged.decisions)).await?;
        // The provider would take another body under the same key for a mistake.
        self.upstream.headers.remove("idempotency-key");
        Box::pin(self.ask()).await.map(Some).map_err(|why| match why {
            NoAnswer::Failed(failure) => failure,
            NoAnswer::Refused(own) => Failure::of_provider(own.status().as_u16(), own.body()),
        })
    }

    /// Holds a call's worst case and makes it.
    async fn ask(&mut self) -> Result<Try, NoAnswer> {
        let (call, if_interrupted) = {
            let exchange = self.exchange.lock();
            self.upstream
                .memory
                .fit_to(2 * (exchange.request().bytes() + exchange.held_bytes()))?;
            self.charging.next_call(&exchange)
        };
        let mut held = self.wait(self.turn.hold(call, if_interrupted), EndsWith::Client).await??;
        let limit = self.charging.limit(&held);
        let body = self.work(Reads::Request, move |exchange, _| exchange.begin(limit)).await?;
        let Upstream { forwarder, route, headers, .. } = &self.upstream;
        let (sending, began) = (forwarder.send(route, headers.clone(), Some(body)), Instant::now());
        held.mark_sent();
        let (engine, forwarder) = (self.services.engine.clone(), forwarder.clone());
        let (no_answer, is_free) = match self.waiting_for_provider(sending).await {
            Ok(Ok(answer)) if answer.status().is_success() => {
                return Ok(Try { held, answer, began });
            }
            Ok(Ok(answer)) => {
                // What stands before a provider gives these when it gives up on a call that goes on.
                let is_free = !matches!(answer.status().as_u16(), 504 | 524);
                let refusal = read_short(engine, forwarder, answer, Some(self.turn.run)).await;
                (
                    refusal.map_or_else(NoAnswer::Failed, |own| NoAnswer::Refused(own.into())),
                    is_free,
                )
            }
            Ok(Err(unanswered)) => {
                let is_free = !unanswered.was_sent;
                (unanswered.into(), is_free)
            }
            Err(failure) => (failure.into(), false),
        };
        self.upstream.pace.turn().await;
        if is_free {
            held.release().await?;
            return Err(no_answer);
        }
        let error = Some(match &no_answer {
            NoAnswer::Failed(failure) => failure.message.clone(),
            NoAnswer::Refused(_) => "the provider's answer did not come in time".into(),
        });
        let answered = Answered { error, took: began.elapsed(), ..Answered::default() };
        let report = self.charging.step_of(&self.services.engine, &held, answered).await;
        held.settle(report).await?;
        Err(no_answer)
    }

    /// Passes on what may go at once, and gives the calls. An error closes the connection, and
    /// comes with whether the provider had ended a whole body.
    async fn read(&mut self, mut answer: Response) -> Result<Vec<Call>, (Failure, bool)> {
        let reading = async {
            let mut decoder = decoder_for(&answer)?;
            // They would keep the buffer that they arrived in.
            *answer.headers_mut() = HeaderMap::new();
            let (mut buffer, mut since_turn) = (ReadBuffer::default(), 0);
            while let Some(chunk) =
                self.waiting_for_provider(answer.chunk()).await?.map_err(Unanswered::from)?
            {
                buffer.note(&chunk);
                let mut rest = match &mut decoder {
                    Some(decoder) => decoder.piece(&chunk).map_err(broken)?.into(),
                    None => chunk,
                };
                // A stream that comes this fast also fills what lies between here and its client.
                let unsent = buffer.grown_bytes().min(MOST_UNSENT_BYTES);
                let decoded = if decoder.is_some() { rest.len() } else { 0 };
                self.upstream.memory.fit_buffers(buffer.grown_bytes() + unsent + decoded)?;
                while !rest.is_empty() {
                    let length = rest.len().min(BYTES_PER_TURN);
                    since_turn += length;
                    if since_turn >= BYTES_PER_TURN {
                        since_turn = 0;
                        self.waiting_for_provider(self.upstream.pace.turn()).await?;
                    }
                    self.feed(&rest[..length])?;
                    rest.advance(length);
                    self.flush().await?;
                }
            }
            Ok(())
        };
        reading.await.map_err(|failure| (failure, false))?;
        let is_whole_body = !self.client.is_streaming();
        let ended = self
            .work(Reads::Answer, |exchange, out| exchange.end(out))
            .await
            .and_then(|ended| ended);
        let calls = ended.map_err(|failure| (failure, is_whole_body))?;
        self.flush().await.map_err(|failure| (failure, true))?;
        Ok(calls)
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let mut exchange = self.exchange.lock();
        exchange.feed(bytes, &mut self.out)?;
        let held = exchange.request().bytes() + exchange.held_bytes() + self.out.len();
        Ok(self.upstream.memory.fit_to(held)?)
    }

    async fn deliver(&mut self, mut judged: Judged, tokens: u64) -> Result<(), Failure> {
        let decisions = std::mem::take(&mut judged.decisions);
        let finish = self.work(Reads::Answer, move |exchange, _| {
            let mut end = Vec::new();
            (exchange.finish(&decisions, &mut end), end)
        });
        let noted = match finish.await {
            Ok((delivered, end)) => {
                let calls = judged.delivered_as(&delivered.calls);
                self.turn.deliver(delivered, calls, tokens).await.map(|()| end).map_err(Into::into)
            }
            Err(failure) => Err(failure),
        };
        let end = match noted {
            Ok(end) => end,
            Err(failure) => return Err(self.give_up(judged.allowed, failure).await),
        };
        match self.out.is_empty() {
            true => self.out = end,
            false => self.out.extend(end),
        }
        Ok(())
    }

    /// Does `work` here if what it reads is small, and otherwise in the pool.
    async fn work<T: Send + 'static>(
        &mut self,
        reads: Reads,
        work: impl FnOnce(&mut Exchange, &mut Vec<u8>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        {
            let mut exchange = self.exchange.lock();
            let request = if reads == Reads::Request { exchange.request().bytes() } else { 0 };
            if request + exchange.held_bytes() <= LARGE_BODY {
                return Ok(work(&mut exchange, &mut self.out));
            }
        }
        let (exchange, mut out) = (self.exchange.clone(), std::mem::take(&mut self.out));
        let done;
        let working =
            self.services.engine.parse(move || (work(&mut exchange.lock(), &mut out), out));
        (done, self.out) = Box::pin(working).await?;
        Ok(done)
    }

    fn take_out(&mut self) -> Bytes {
        self.upstream.forwarder.hide_key(&mut self.out);
        std::mem::take(&mut self.out).into()
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        if self.out.is_empty() || !self.client.is_streaming() {
            return Ok(());
        }
        let bytes = self.take_out();
        let Some(bytes) = self.client.try_send(bytes) else { return Ok(()) };
        self.watching(self.client.send(bytes)).await?.then_some(()).ok_or_else(left)
    }

    async fn waiting_for_provider<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.wait(work, EndsWith::Call).await
    }

    pub async fn watching<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.wait(work, EndsWith::ClientOrRun).await
    }

    /// Awaits `work` with keep-alives.
    async fn wait<T>(
        &mut self,
        work: impl Future<Output = T>,
        ends: EndsWith,
    ) -> Result<T, Failure> {
        let (mut work, mut waited) = (pin!(work), Duration::ZERO);
        loop {
            let is_quiet = tokio::select! {
                biased;
                why = self.turn.stopped(), if ends != EndsWith::Client => return Err(why.into()),
                done = &mut work => return Ok(done),
                is_quiet = self.client.tick() => is_quiet,
            };
            waited += TICK;
            let mut exchange = self.exchange.lock();
            let is_call = ends == EndsWith::Call;
            // A whole answer is awaited though its client has left: only that says what it cost.
            if self.client.has_left() && (!is_call || exchange.request().is_stream) {
                return Err(left());
            } else if is_call && waited > LONGEST_SILENCE {
                return Err(broken(format_args!("nothing came for {} s", waited.as_secs())));
            } else if is_quiet {
                let mut keep_alive = Vec::new();
                exchange.keep_alive(&mut keep_alive);
                if !keep_alive.is_empty() {
                    self.client.try_send(keep_alive.into());
                }
            }
        }
    }
}
