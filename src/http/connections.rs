//! Cutting connections, to keep room for the next one, which may bring the kill switch.
//!
//! Actix stops accepting when every place is taken. So a full server cuts the connections that
//! have shown no key, and then those of the project and the key that have most: first the ones
//! that have kept it waiting longest, then the oldest streams and long polls. Those in steady use
//! are closed after their next answer.
//!
//! When memory for bodies or answers is short, the projects that hold much of it lose the
//! connections that have stalled.

use std::cmp::Reverse;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::ConnectionType;
use foldhash::HashMap;
use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::socket::Socket;
use crate::engine::{Direction, Engine, Party};

/// A connection is not cut within this time, so that it can send a request or be answered.
const GRACE_MILLIS: u64 = 1000;
const BETWEEN_CUTS: Duration = Duration::from_millis(20);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// One connection in this many is cut at a time, since choosing them scans them all.
const SHARE_CUT: usize = 64;
/// The bit of a connection's rank that is set while the server is working on its request.
const SERVING: u64 = 1 << 63;
const NEVER: u64 = u64::MAX;

pub(super) struct Connections {
    capacity: usize,
    opened_at: Instant,
    next_number: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Link>>>,
    is_full: AtomicBool,
    /// Who had most connections when the server was last full.
    largest: Mutex<Party>,
    filled: Notify,
}

/// What is known of one connection. Its times are milliseconds since the server started.
pub(super) struct Link {
    among: Arc<Connections>,
    pub has_left: Arc<AtomicBool>,
    /// Of its latest request.
    project: AtomicU64,
    key: AtomicU64,
    /// `SERVING` or not, and since when that is so. The lowest is cut first.
    rank: AtomicU64,
    /// Since when a body has waited for the client's next bytes.
    starved_since: AtomicU64,
    /// Since when an answer has waited for the client to read.
    blocked_since: AtomicU64,
    task: AbortHandle,
}

/// Lives as long as its connection.
struct Place {
    number: u64,
    link: Arc<Link>,
}

impl Connections {
    pub fn new(capacity: usize) -> Arc<Self> {
        let (next_number, open, is_full, filled) = Default::default();
        let (opened_at, largest) = (Instant::now(), Mutex::new(Party::UNKNOWN));
        Arc::new(Self { capacity, opened_at, next_number, open, is_full, largest, filled })
    }

    /// Has `speak` serve the connection, until that ends or the connection is cut.
    pub fn serve<Speaking>(
        self: &Arc<Self>,
        stream: TcpStream,
        speak: impl FnOnce(Socket) -> Speaking,
    ) -> Serving<Speaking> {
        let (task, cutting) = AbortHandle::new_pair();
        let link = Arc::new(Link {
            among: self.clone(),
            has_left: Arc::default(),
            project: Party::UNKNOWN.project.into(),
            key: Party::UNKNOWN.key.into(),
            rank: self.now().into(),
            starved_since: NEVER.into(),
            blocked_since: NEVER.into(),
            task,
        });
        let number = self.next_number.fetch_add(1, Relaxed);
        self.change(|open| open.insert(number, link.clone()));
        let speaking = Abortable::new(speak(Socket::new(stream, link.clone())), cutting);
        Serving { speaking: Box::pin(speaking), _place: Place { number, link } }
    }

    pub async fn keep_room(&self, engine: &Engine) {
        loop {
            let _ = tokio::time::timeout(BETWEEN_LOOKS, self.filled.notified()).await;
            for direction in [Direction::In, Direction::Out] {
                self.cut_stalled(&engine.projects_crowding(direction), direction);
            }
            if self.is_full.load(Relaxed) {
                self.cut_for_places();
                tokio::time::sleep(BETWEEN_CUTS).await;
                self.filled.notify_one();
            }
        }
    }

    fn now(&self) -> u64 {
        self.opened_at.elapsed().as_millis() as u64
    }

    fn is_past_grace(&self, since: u64) -> bool {
        since.saturating_add(GRACE_MILLIS) <= self.now()
    }

    fn change<T>(&self, change: impl FnOnce(&mut HashMap<u64, Arc<Link>>) -> T) -> T {
        let mut open = self.open.lock();
        let result = change(&mut open);
        self.is_full.store(open.len() >= self.capacity, Relaxed);
        if open.len() >= self.capacity {
            self.filled.notify_one();
        }
        result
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
            if projects.contains(&link.party().project) && self.is_past_grace(since.load(Relaxed)) {
                link.cut();
            }
        }
    }

    /// Connections too new to cut count toward the number to cut, so that a flood of them does
    /// not get a stream cut in their place.
    fn cut_for_places(&self) {
        let links = Vec::from_iter(self.uncut().into_iter().map(|link| (link.party(), link)));
        let (mut of_project, mut of_key): (HashMap<u64, usize>, HashMap<Party, usize>) =
            Default::default();
        for (party, _) in links.iter().filter(|(party, _)| *party != Party::UNKNOWN) {
            *of_project.entry(party.project).or_insert(0) += 1;
            *of_key.entry(*party).or_insert(0) += 1;
        }
        let largest =
            of_key.iter().max_by_key(|(party, count)| (of_project[&party.project], **count));
        *self.largest.lock() = largest.map_or(Party::UNKNOWN, |(party, _)| *party);
        let mut ranked = Vec::from_iter(links.iter().map(|(party, link)| {
            let held = of_project.get(&party.project).zip(of_key.get(party));
            (held.map(Reverse::<(&usize, &usize)>), link.rank.load(Relaxed), link)
        }));
        let share = self.capacity.div_ceil(SHARE_CUT);
        if share < ranked.len() {
            ranked.select_nth_unstable_by_key(share, |&(held, rank, _)| (held, rank));
            ranked.truncate(share);
        }
        ranked.retain(|(_, rank, _)| self.is_past_grace(rank & !SERVING));
        ranked.into_iter().for_each(|(.., link)| link.cut());
    }
}

/// Ends without an error if the connection is cut.
pub(super) struct Serving<Speaking> {
    speaking: Pin<Box<Abortable<Speaking>>>,
    _place: Place,
}

impl<Error, Speaking: Future<Output = Result<(), Error>>> Future for Serving<Speaking> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.speaking.as_mut().poll(context).map(|ended| ended.unwrap_or(Ok(())))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.link.has_left.store(true, Relaxed);
        self.link.among.change(|open| open.remove(&self.number));
    }
}

impl Link {
    pub fn of(request: &HttpRequest) -> &Arc<Self> {
        request.conn_data().expect("every connection is given its link")
    }

    pub fn party(&self) -> Party {
        Party { project: self.project.load(Relaxed), key: self.key.load(Relaxed) }
    }

    pub fn identify(&self, party: Party) {
        self.project.store(party.project, Relaxed);
        self.key.store(party.key, Relaxed);
    }

    pub fn cut(&self) {
        self.task.abort();
    }

    pub fn is_cut(&self) -> bool {
        self.task.is_aborted()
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
        self.rank.fetch_or(SERVING, Relaxed);
        received
    }
}

pub(super) fn serving(request: &HttpRequest) {
    let link = Link::of(request);
    link.rank.store(SERVING | link.among.now(), Relaxed);
}

/// A streamed answer counts as being served until the next request.
pub(super) fn answered(mut response: ServiceResponse) -> ServiceResponse {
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
