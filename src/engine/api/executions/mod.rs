//! Durable executions: creating them, driving them as their agent, reading them, and the work
//! that the engine does for them unasked.

mod creating;
mod delivering;
mod details;
mod driving;
mod following_up;
mod reading;

pub use delivering::{Claim, Outgoing};
pub use details::StepChoice;
pub use driving::Signer;
pub(in crate::engine) use following_up::Turns;
pub use reading::Viewer;
