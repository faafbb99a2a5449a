//! Giving an execution's steps their arguments and results, which are in its trace.
//!
//! Steps may be listed in any order, but a trace is quick to read only in its own. So they are
//! read in batches, each in one pass over the trace.

use std::collections::VecDeque;

use crate::domain::execution::{StepDetail, StepState};
use crate::domain::json::Json;
use crate::domain::step::Step;
use crate::engine::Result;
use crate::engine::api::listing::{LazyView, Source};
use crate::engine::api::trace::{Cursor, Steps};

const LEAST_BATCH_BYTES: usize = 8 << 20;
/// A long ledger gets larger batches, or the passes would add up to the square of its length.
const BATCH_BYTES_PER_STEP: usize = 2 << 10;

/// By default every step, in the order proposed.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepChoice {
    pub only_terminal: bool,
    pub by_id: bool,
}

impl StepChoice {
    pub(super) fn among(self, steps: &[StepState]) -> VecDeque<StepState> {
        let is_chosen = |step: &&StepState| !self.only_terminal || step.status.is_terminal();
        let mut chosen = Vec::from_iter(steps.iter().filter(is_chosen));
        if self.by_id {
            chosen.sort_by_cached_key(|step| step.call.id);
        }
        chosen.into_iter().cloned().collect()
    }
}

/// A step's arguments and its result.
type Payloads = [Option<Json>; 2];

pub(super) struct Details {
    trace: Steps,
    payload: fn(&Step) -> Option<Json>,
    steps: VecDeque<StepState>,
    /// For the first of `steps`.
    batch: VecDeque<Payloads>,
    batch_bytes: usize,
    /// How many steps the next batch is likely to hold.
    likely_to_fit: usize,
}

impl Details {
    /// Reads the first batch, which is usually the only one.
    pub fn new(
        trace: Steps,
        payload: fn(&Step) -> Option<Json>,
        steps: VecDeque<StepState>,
        view: &mut LazyView,
    ) -> Result<Self> {
        let batch_bytes = LEAST_BATCH_BYTES.max(steps.len() * BATCH_BYTES_PER_STEP);
        let mut details = Self {
            trace,
            payload,
            steps,
            batch: VecDeque::new(),
            batch_bytes,
            likely_to_fit: usize::MAX,
        };
        details.read_batch(view)?;
        Ok(details)
    }

    /// Sizes are known only once read, so it drops the batch's last steps whenever it is too large.
    fn read_batch(&mut self, view: &mut LazyView) -> Result<()> {
        let mut batch = vec![Payloads::default(); self.steps.len().min(self.likely_to_fit)];
        let mut wanted = Vec::with_capacity(2 * batch.len());
        for (place, step) in self.steps.iter().take(batch.len()).enumerate() {
            wanted.push((step.call.args_at, place, 0));
            wanted.extend(step.outcome_at().map(|index| (index, place, 1)));
        }
        wanted.sort_unstable_by_key(|(index, ..)| *index);

        let weigh = |payload: &Option<Json>| payload.as_ref().map_or(0, |json| json.text().len());
        let (mut cursor, mut bytes) = (Cursor::new(self.trace.clone()), 0);
        for (index, place, which) in wanted {
            let Some(payloads) = batch.get_mut(place) else { continue };
            payloads[which] = cursor.step(view, index)?.as_deref().and_then(self.payload);
            bytes += weigh(&payloads[which]);
            while bytes > self.batch_bytes && batch.len() > 1 {
                bytes -= batch.pop().iter().flatten().map(weigh).sum::<usize>();
            }
        }
        self.likely_to_fit = (batch.len().saturating_mul(self.batch_bytes) / bytes.max(1)).max(1);
        self.batch = batch.into();
        Ok(())
    }
}

impl Source<StepDetail> for Details {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<StepDetail>> {
        if self.batch.is_empty() {
            self.read_batch(view)?;
        }
        let next = self.steps.pop_front().zip(self.batch.pop_front());
        Ok(next.map(|(state, [args, outcome])| StepDetail::with_outcome(state, args, outcome)))
    }

    fn is_spent(&self) -> bool {
        self.steps.is_empty()
    }
}
