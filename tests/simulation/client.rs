//! The caller's side: an engine, a key, and the ids that answers have told it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use checkrein::domain::access::{Caller, May, Permission};
use checkrein::domain::delivery::Delivery;
use checkrein::domain::id::{ApprovalId, KeyId, RunId};
use checkrein::domain::json::Json;
use checkrein::domain::money::Money;
use checkrein::domain::record::Idempotency;
use checkrein::engine::{Engine, Machinery};
use serde_json::{Value, json};

use crate::invariants::{Paid, Reserved};
use crate::model::Ticket;
use crate::stepping::finish;

const ADMIN_KEY: &str = "the admin key";

#[derive(Clone)]
pub struct Client {
    pub engine: Engine,
    pub admin: Caller,
    pub known: Rc<RefCell<Known>>,
}

#[derive(Default)]
pub struct Known {
    pub keys: BTreeMap<Ticket, KeyId>,
    pub secrets: BTreeMap<Ticket, String>,
    pub runs: BTreeMap<Ticket, RunId>,
    /// With the ticket of its run.
    pub approvals: BTreeMap<Ticket, (Ticket, ApprovalId)>,
    /// Taken from the outbox, and not yet attempted.
    pub deliveries: Vec<Delivery>,
    pub reserved: BTreeMap<Ticket, Reserved>,
    /// Reservations whose settling or release was acknowledged.
    pub closed: BTreeSet<Ticket>,
    pub paid: Vec<Paid>,
    /// The rules and halts that callers have run into.
    pub met: BTreeSet<String>,
}

impl Known {
    pub fn ticket_of(&self, run: RunId) -> Ticket {
        *self.runs.iter().find(|(_, id)| **id == run).expect("every run has been seen").0
    }
}

impl Client {
    pub async fn connect(
        engine: Engine,
        machinery: &mut Machinery,
        known: Rc<RefCell<Known>>,
    ) -> Result<Self, String> {
        let for_key = engine.clone();
        let configuring = async move { for_key.configure_admin_key(ADMIN_KEY).await };
        let configured = finish(machinery, configuring).await;
        configured.map_err(|error| format!("the admin key was refused: {error}"))?;
        let admin = engine.authenticate(ADMIN_KEY.as_bytes()).expect("it was just configured");
        Ok(Self { engine, admin, known })
    }

    pub fn may<P: Permission>(&self) -> May<P> {
        self.admin.may().expect("an admin may do anything")
    }
}

pub fn idempotency(key: Option<Ticket>) -> Option<Idempotency> {
    key.map(|key| Idempotency::new(&[&key.to_le_bytes()], &[]))
}

pub fn usd(money: u64) -> Money {
    Money::from_units(money.into())
}

/// From 1 to 9.
pub fn amount_of(ticket: Ticket) -> u64 {
    1 + ticket % 9
}

pub fn order_of(ticket: Ticket) -> u64 {
    ticket % 7 % 2
}

/// JSON that names its ticket. Most are small; some span sectors, pages or chunks.
pub fn payload(ticket: Ticket) -> Json {
    let mut random = fastrand::Rng::with_seed(ticket);
    let words = match random.u8(..100) {
        0 => 5_000,
        1..20 => random.usize(..300),
        _ => random.usize(..8),
    };
    let text = format!("{:016x}", random.u64(..)).repeat(words);
    let (amount, order) = (amount_of(ticket), order_of(ticket));
    json!({"ticket": ticket, "amount": amount, "order": order, "text": text}).into()
}

/// The ticket that `json` is the whole and exact payload of.
pub fn ticket_of(json: &Json) -> Ticket {
    let value: Value = serde_json::from_str(json.text()).expect("stored JSON is well formed");
    let ticket = value["ticket"].as_u64().expect("a payload names its ticket");
    assert!(*json == payload(ticket), "the payload of ticket {ticket} has changed");
    ticket
}
