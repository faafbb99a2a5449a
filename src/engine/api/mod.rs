//! `Engine`'s public methods, a file per subject.
//!
//! Each takes proof of the caller's permission and sees only the caller's project. A write takes
//! an optional `Idempotency`, and answers once it is durable.

mod access;
mod agents;
mod announcements;
mod approvals;
mod audit;
mod batch;
mod brakes;
mod budgets;
mod calls;
mod channels;
mod checking;
mod executions;
mod extractions;
mod gateway;
mod history;
mod listing;
mod metering;
mod outbox;
mod overview;
mod people;
mod prices;
mod recorded;
mod recording;
mod replays;
mod run_keys;
mod runs;
mod schemas;
mod sessions;
mod starting;
mod subjects;
mod suggestions;
mod trace;
mod usage;
mod webhooks;

pub use crate::domain::agent::SavedAgent;
pub use access::NewKey;
pub use agents::STILL_KILLED;
pub use announcements::{Announcement, Named, Waiting};
pub use batch::{BatchAnswer, BatchItem};
pub(super) use executions::Turns;
pub use executions::{Claim, Outgoing, Signer, StepChoice, Viewer};
pub use extractions::Analytics;
pub use gateway::{Conversant, Proposed, Turn, Whose};
pub(super) use listing::LazyView;
pub use listing::{Items, Listing};
pub use metering::{Capped, MeteredCall};
pub use outbox::Addressed;
pub(super) use people::People;
pub use recording::{Begun, Extracted, NewExtraction, Recording};
pub use replays::ReplayPlan;
pub use runs::Resumed;
pub use schemas::SavedSchema;
pub use sessions::{NewSession, SignedIn};
pub use subjects::ErasedSubject;
pub(super) use trace::{Cursor, Steps};
pub use trace::{Trace, TracePart};
