//! Where a run stands in a distributed trace.

use serde::{Deserialize, Serialize};

use super::id::{Id, RunId};
use super::record::fingerprint;
use super::run::Run;

pub type SpanId = [u8; 8];

/// The span that a run was started under, as W3C's `traceparent` header gives it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: SpanId,
    pub is_sampled: bool,
}

/// The same for the same run and part, so that a restart need remember none.
pub fn span_id(run: RunId, part: &[u8]) -> SpanId {
    let hash = fingerprint(&[b"span", &run.bits().to_be_bytes(), part]);
    std::array::from_fn(|index| hash[index])
}

impl Run {
    pub fn span_id(&self) -> SpanId {
        span_id(self.id, &[])
    }

    pub fn trace_parent(&self) -> Option<TraceParent> {
        self.shares().trace_parent.as_deref().copied()
    }

    /// With no caller's trace to join, a family makes one of its own.
    pub fn trace_id(&self) -> [u8; 16] {
        let root = self.shares().ancestors.last().unwrap_or(&self.id);
        let own = || fingerprint(&[b"trace", &root.bits().to_be_bytes()]);
        self.trace_parent().map_or_else(own, |parent| parent.trace)
    }

    /// For a child that is given none.
    pub(super) fn trace_parent_of_children(&self) -> Option<TraceParent> {
        self.trace_parent().map(|own| TraceParent { span: self.span_id(), ..own })
    }
}
