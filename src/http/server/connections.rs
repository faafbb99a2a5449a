//! Cutting connections, to keep room for the next one, which may bring the kill switch.
//!
//! The server stops accepting when every place is taken. So a full server cuts the connections that
//! have shown no key, and then those of the project and the key that have most: first the ones
//! that have kept it waiting longest, then the oldest streams and long polls. Those in steady use
//! are closed after their next answer.
//!
//! When memory for bodies or answers is short, the projects that hold much of it lose the
//! connections that have stalled. When connections' own buffers have grown too large in sum, the
//! project with most of those loses some. A process that is past its memory limit counts as full
//! with far fewer connections, since what no one was charged for goes with them.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::ConnectionType;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::socket::Socket;
use super::turns::{self, Line, Traffic};
use crate::engine::{Direction, Party};
use crate::memory::MemoryBudget;

/// A connection is not cut within this time, so that it can send a request or be answered.
const GRACE_MILLIS: u64 = 1000;
/// The same for a flood that has half of the places. A longer one would let it fill the backlog.
const GRACE_IN_A_FLOOD_MILLIS: u64 = 200;
const BETWEEN_CUTS: Duration = Duration::from_millis(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
/// One connection in this many is cut at a time, since choosing them scans them all.
const SHARE_CUT: usize = 32;
/// The bit of a connection's rank that is set while the server is working on its request.
const SERVING: u64 = 1 << 63;
const NEVER: u64 = u64::MAX;
/// Every connection has room to read this much ahead of its handler.
const USUAL_READ_AHEAD: usize = 16 << 10;
/// A lack of memory leaves an eighth of the places, and no fewer than this.
const FEWEST_PLACES: usize = 256;

pub(in crate::http) struct Connections {
    capacity: usize,
    opened_at: Instant,
    next_number: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Link>>>,
    is_full: AtomicBool,
    is_draining: AtomicBool,
    /// Who had most connections when the server was last full.
    largest: Mutex<Party>,
    filled: Notify,
    memory: MemoryBudget,
    /// The sum of the links' `grown_bytes`.
    grown_bytes: AtomicUsize,
}

/// What is known of one connection. Its times are milliseconds since the server started.
pub(in crate::http) struct Link {
    among: Arc<Connections>,
    pub has_left: Arc<AtomicBool>,
    /// Whether its latest request is a stop.
    pub is_stopping_something: AtomicBool,
    /// Of its latest request.
    project: AtomicU64,
    key: AtomicU64,
    /// `SERVING` or not, and since when that is so. The lowest is cut first.
    rank: AtomicU64,
    /// Since when a body has waited for the client's next bytes.
    starved_since: AtomicU64,
    /// Since when an answer has waited for the client to read.
    blocked_since: AtomicU64,
    /// Bytes read since a handler last took any: a long head, a quick upload or further requests.
    read_ahead: AtomicUsize,
    /// The most that that has been past the usual. Actix never shrinks the buffer that held it.
    /// They count as long as the link lives, since a handler that goes on keeps those buffers.
    grown_bytes: AtomicUsize,
    closed: Notify,
    is_cut: AtomicBool,
    task: Waker,
}

/// Lives as long as its connection.
struct Place {
    number: u64,
    link: Arc<Link>,
}

impl Connections {
    pub fn new(capacity: usize, memory: MemoryBudget) -> Arc<Self> {
        let (next_number, open, is_full, is_draining, filled, grown_bytes) = Default::default();
        let (opened_at, largest) = (Instant::now(), Mutex::new(Party::UNKNOWN));
        Arc::new(Self {
            capacity,
            opened_at,
            next_number,
            open,
            is_full,
            is_draining,
            largest,
            filled,
            memory,
            grown_bytes,
        })
    }

    /// Has `speak` serve the connection, until that ends or the connection is cut.
    pub(super) async fn serve<Speaking: Future>(
        self: Arc<Self>,
        stream: TcpStream,
        speak: impl FnOnce(Socket) -> Speaking,
    ) {
        // Before it has a link, so that it cannot be cut before it has been read.
        let mut in_line = turns::Place::Outside;
        let line = || Line { party: Party::UNKNOWN, traffic: Traffic::New };
        let task =
            poll_fn(|context| in_line.poll_turn(context, line).map(|()| context.waker().clone()))
                .await;
        let link = Arc::new(Link {
            among: self.clone(),
            has_left: Arc::default(),
            is_stopping_something: false.into(),
            project: Party::UNKNOWN.project.into(),
            key: Party::UNKNOWN.key.into(),
            rank: self.now().into(),
            starved_since: NEVER.into(),
            blocked_since: NEVER.into(),
            read_ahead: 0.into(),
            grown_bytes: 0.into(),
            closed: Notify::new(),
            is_cut: false.into(),
            task,
        });
        let place = Place { number: self.next_number.fetch_add(1, Relaxed), link };
        self.change(|open| open.insert(place.number, place.link.clone()));
        let mut speaking = Box::pin(speak(Socket::new(stream, place.link.clone())));
        let (link, mut in_line) = (&place.link, turns::Place::Inside);
        poll_fn(|context| {
            ready!(in_line.poll_turn(context, || link.line()));
            if link.is_cut() { Poll::Ready(()) } else { speaking.as_mut().poll(context).map(drop) }
        })
        .await;
    }

    /// Has each connection close once it has no request in flight.
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.open.lock().values().for_each(|link| link.task.wake_by_ref());
    }

    /// Only for a connection's own task, which `drain` wakes. Actix polls it with every request,
    /// so it takes no lock.
    pub fn draining(self: Arc<Self>) -> impl Future<Output = ()> {
        poll_fn(
            move |_| if self.is_draining.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending },
        )
    }

    pub async fn keep_room(&self, projects_crowding: impl Fn(Direction) -> Vec<u64>) {
        let mut warn_from = Instant::now();
        loop {
            let _ = tokio::time::timeout(BETWEEN_LOOKS, self.filled.notified()).await;
            for direction in [Direction::In, Direction::Out] {
                self.cut_stalled(&projects_crowding(direction), direction);
            }
            let (is_full, is_overgrown) =
                (self.note_if_full(&self.open.lock()), self.is_overgrown());
            if is_overgrown {
                self.cut_for_memory();
            }
            if is_full {
                self.cut_for_places();
            }
            if is_full || is_overgrown {
                if warn_from <= Instant::now() {
                    warn_from = Instant::now() + BETWEEN_WARNINGS;
                    self.warn(is_full);
                }
                tokio::time::sleep(BETWEEN_CUTS).await;
                self.filled.notify_one();
            }
        }
    }

    fn warn(&self, is_full: bool) {
        match is_full {
            true => tracing::warn!(
                places = self.places(),
                "cutting connections: `max_connections`, `max_memory_bytes` or the limit on open \
                 files leaves no place for another"
            ),
            false => tracing::warn!(
                "cutting connections: their buffers are past their share of `max_memory_bytes`"
            ),
        }
    }

    fn now(&self) -> u64 {
        self.opened_at.elapsed().as_millis() as u64
    }

    fn change<T>(&self, change: impl FnOnce(&mut HashMap<u64, Arc<Link>>) -> T) -> T {
        let mut open = self.open.lock();
        let result = change(&mut open);
        if self.note_if_full(&open) {
            self.filled.notify_one();
        }
        result
    }

    fn places(&self) -> usize {
        match self.memory.is_spent() {
            true => (self.capacity / 8).max(FEWEST_PLACES).min(self.capacity),
            false => self.capacity,
        }
    }

    fn note_if_full(&self, open: &HashMap<u64, Arc<Link>>) -> bool {
        let is_full = open.len() >= self.places();
        self.is_full.store(is_full, Relaxed);
        is_full
    }

    fn uncut(&self) -> Vec<Arc<Link>> {
        self.open.lock().values().filter(|link| !link.is_cut()).cloned().collect()
    }

    fn cut_stalled(&self, projects: &[u64], direction: Direction) {
        if projects.is_empty() {
            return;
        }
        for link in self.uncut() {
            let since =
                if direction == Direction::In { &link.starved_since } else { &link.blocked_since };
            if projects.contains(&link.party().project)
                && since.load(Relaxed).saturating_add(GRACE_MILLIS) <= self.now()
            {
                link.cut();
            }
        }
    }

    fn most_grown_bytes(&self) -> usize {
        self.memory.limit() / if self.memory.is_nearly_spent() { 64 } else { 8 }
    }

    fn is_overgrown(&self) -> bool {
        self.grown_bytes.load(Relaxed) > self.most_grown_bytes()
    }

    /// Cutting has not kept up, or the handlers of the connections that were cut go on.
    fn is_far_overgrown(&self) -> bool {
        let most = self.memory.limit() / if self.memory.is_spent() { 16 } else { 4 };
        self.grown_bytes.load(Relaxed) > most
    }

    /// Buffers fill too quickly for a grace. The newest are cut last, so they have time to show a key.
    fn cut_for_memory(&self) {
        let mut of_project = HashMap::<u64, (usize, Vec<_>)>::default();
        for link in self.uncut() {
            if let bytes @ 1.. = link.grown_bytes.load(Relaxed) {
                let (sum, links) = of_project.entry(link.party().project).or_default();
                *sum += bytes;
                links.push((link.rank.load(Relaxed), bytes, link));
            }
        }
        let mut projects = Vec::from_iter(of_project.into_values());
        projects.iter_mut().for_each(|(_, links)| links.sort_by_key(|(rank, ..)| Reverse(*rank)));
        while projects.iter().map(|(sum, _)| sum).sum::<usize>() > self.most_grown_bytes() {
            let (sum, links) = projects.iter_mut().max_by_key(|(sum, _)| *sum).expect("a project");
            let (_, bytes, link) = links.pop().expect("the sum is of its links");
            *sum -= bytes;
            link.cut();
        }
    }

    /// Connections too new to cut count toward the number to cut, so that a flood of them does
    /// not get a stream cut in their place.
    fn cut_for_places(&self) {
        let (links, share) = (self.uncut(), self.capacity.div_ceil(SHARE_CUT));
        let places = self.places();
        if links.len() + share <= places {
            return; // The last ones that were cut have not closed yet.
        }
        let links = Vec::from_iter(links.into_iter().map(|link| (link.party(), link)));
        let (mut of_project, mut of_key): (HashMap<u64, usize>, HashMap<Party, usize>) =
            Default::default();
        for (party, _) in &links {
            *of_project.entry(party.project).or_insert(0) += 1;
            *of_key.entry(*party).or_insert(0) += 1;
        }
        let held = |party: &Party| (of_project[&party.project], of_key[party]);
        *self.largest.lock() = of_key.keys().copied().max_by_key(held).unwrap_or(Party::UNKNOWN);
        let mut ranked = Vec::from_iter(links.iter().map(|(party, link)| {
            let known = (*party != Party::UNKNOWN).then(|| Reverse(held(party)));
            (known, link.rank.load(Relaxed), party, link)
        }));
        if share < ranked.len() {
            ranked.select_nth_unstable_by_key(share, |&(held, rank, ..)| (held, rank));
            ranked.truncate(share);
        }
        for (_, rank, party, link) in ranked {
            let is_flood = of_project[&party.project] > places / 2;
            let grace = if is_flood { GRACE_IN_A_FLOOD_MILLIS } else { GRACE_MILLIS };
            let owes_a_stop = rank & SERVING != 0 && link.is_stopping_something.load(Relaxed);
            if (rank & !SERVING) + grace <= self.now() && !owes_a_stop {
                link.cut();
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.link.has_left.store(true, Relaxed);
        self.link.closed.notify_one();
        self.link.among.change(|open| open.remove(&self.number));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.among.grown_bytes.fetch_sub(*self.grown_bytes.get_mut(), Relaxed);
    }
}

impl Link {
    pub fn of(request: &HttpRequest) -> &Arc<Self> {
        request.conn_data().expect("every connection is given its link")
    }

    pub fn party(&self) -> Party {
        Party { project: self.project.load(Relaxed), key: self.key.load(Relaxed) }
    }

    pub(super) fn line(&self) -> Line {
        let is_blocked = self.blocked_since.load(Relaxed) != NEVER;
        let traffic = if self.is_stopping_something.load(Relaxed) {
            Traffic::Urgent
        } else if is_blocked || self.is_cut() || self.grown_bytes.load(Relaxed) > 0 {
            Traffic::Bulky
        } else {
            Traffic::Small
        };
        Line { party: self.party(), traffic }
    }

    pub fn identify(&self, party: Party) {
        self.project.store(party.project, Relaxed);
        self.key.store(party.key, Relaxed);
    }

    pub fn cut(&self) {
        self.is_cut.store(true, Relaxed);
        self.task.wake_by_ref();
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut.load(Relaxed)
    }

    /// Gives up on `work` once the connection has closed. For one wait at a time.
    pub async fn unless_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! { biased; done = work => Some(done), () = self.closed.notified() => None }
    }

    /// An error ends the connection, before a handler can take what it has read.
    pub fn has_read(&self, bytes: usize) -> io::Result<()> {
        let ahead = self.read_ahead.load(Relaxed) + bytes;
        self.read_ahead.store(ahead, Relaxed);
        let more = ahead.saturating_sub(USUAL_READ_AHEAD + self.grown_bytes.load(Relaxed));
        if more > 0 {
            self.grown_bytes.fetch_add(more, Relaxed);
            self.among.grown_bytes.fetch_add(more, Relaxed);
            if self.among.is_overgrown() {
                self.among.filled.notify_one();
            }
            if ahead > 2 * USUAL_READ_AHEAD && self.among.is_far_overgrown() {
                self.cut();
                return Err(io::ErrorKind::OutOfMemory.into());
            }
        }
        Ok(())
    }

    /// What has been read is no longer in the connection's buffer.
    pub fn has_taken_input(&self) {
        self.read_ahead.store(0, Relaxed);
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.blocked_since.store(if is_blocked { self.among.now() } else { NEVER }, Relaxed);
    }

    /// Counts the connection as waiting for its client until a part of the body has come.
    pub async fn receiving<T>(&self, part: impl Future<Output = T>) -> T {
        self.rank.fetch_and(!SERVING, Relaxed);
        self.starved_since.store(self.among.now(), Relaxed);
        let received = part.await;
        self.starved_since.store(NEVER, Relaxed);
        self.has_taken_input();
        self.rank.fetch_or(SERVING, Relaxed);
        received
    }
}

pub(in crate::http) fn serving(request: &HttpRequest) {
    let link = Link::of(request);
    link.rank.store(SERVING | link.among.now(), Relaxed);
    link.has_taken_input();
}

/// A streamed answer counts as being served until the next request.
pub(in crate::http) fn answered(mut response: ServiceResponse) -> ServiceResponse {
    if response.response().body().size() == BodySize::Stream {
        return response;
    }
    let link = Link::of(response.request());
    link.rank.store(link.among.now(), Relaxed);
    let is_crowding = || [Party::UNKNOWN, *link.among.largest.lock()].contains(&link.party());
    if link.among.is_full.load(Relaxed) && is_crowding() {
        response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
    }
    response
}
