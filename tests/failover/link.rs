//! The network between one node and PostgreSQL, which can be cut and can lead to another server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16};
use std::thread;
use std::time::Duration;

pub struct Link {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    target: AtomicU16,
    /// Whether bytes are held up, toward the database and from it.
    is_cut: [AtomicBool; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// What the node sends arrives only when the link is mended, however stale it is by then.
    Requests,
    /// The database commits, and the node does not hear of it.
    Answers,
}

impl Link {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        link.lead_to(target);
        let state = link.state.clone();
        thread::spawn(move || {
            for node in listener.incoming().flatten() {
                let target = ("127.0.0.1", state.target.load(SeqCst));
                let Ok(database) = TcpStream::connect(target) else { continue };
                let ends =
                    [(node.try_clone().unwrap(), database.try_clone().unwrap()), (database, node)];
                for (direction, (from, to)) in ends.into_iter().enumerate() {
                    let state = state.clone();
                    thread::spawn(move || pass(from, to, &state.is_cut[direction]));
                }
            }
        });
        link
    }

    /// For new connections.
    pub fn lead_to(&self, target: u16) {
        self.state.target.store(target, SeqCst);
    }

    pub fn cut(&self, what: Cut) {
        self.state.is_cut[what as usize].store(true, SeqCst);
    }

    pub fn mend(&self) {
        self.state.is_cut.iter().for_each(|is_cut| is_cut.store(false, SeqCst));
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, is_cut: &AtomicBool) {
    let (_, mut buffer) = (to.set_nodelay(true), vec![0; 64 << 10]);
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        while is_cut.load(SeqCst) {
            thread::sleep(Duration::from_millis(5));
        }
        if count == 0 || to.write_all(&buffer[..count]).is_err() {
            return drop(to.shutdown(Shutdown::Write));
        }
    }
}
