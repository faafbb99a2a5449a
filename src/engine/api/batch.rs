//! Many steps, guards and checkpoints in one call.

use std::sync::Arc;

use crate::domain::access::{Drive, May};
use crate::domain::id::{KeyId, RunId};
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::domain::run::{CheckpointMark, GuardRequest, StepAnswer, Verdict};
use crate::domain::step::Report;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::mailbox::{let_others_run, whole};
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};

/// About half a millisecond of work, counted in bytes of arguments.
const WORK_BETWEEN_PAUSES: usize = 64 << 10;
const WORK_OF_AN_ITEM: usize = 256;

#[derive(Clone, Debug)]
pub enum BatchItem {
    Step(Report),
    Guard(GuardRequest),
    Checkpoint { state: Json, cursor: Option<u64> },
}

#[derive(Clone, Debug)]
pub enum BatchAnswer {
    Step(StepAnswer),
    Guard(Verdict),
    Checkpoint(CheckpointMark),
}

impl BatchItem {
    fn work(&self) -> usize {
        let bytes = match self {
            Self::Step(report) => report.json_bytes(),
            Self::Guard(request) => request.call.args.as_ref().map_or(0, |args| args.text().len()),
            Self::Checkpoint { state, .. } => state.text().len(),
        };
        WORK_OF_AN_ITEM + bytes
    }

    fn lane(&self) -> Lane {
        if matches!(self, Self::Guard(_)) { Lane::Write } else { Lane::Report }
    }

    async fn put_to(
        self,
        run: &mut RunActor,
        engine: &Engine,
        by: KeyId,
        key: Option<Idempotency>,
    ) -> Result<BatchAnswer> {
        Ok(match self {
            Self::Step(step) => BatchAnswer::Step(run.log_step(engine, step, key).await?),
            Self::Guard(call) => BatchAnswer::Guard(run.guard(engine, by, call, key).await?),
            Self::Checkpoint { state, cursor } => {
                BatchAnswer::Checkpoint(run.save_checkpoint(engine, state, cursor, key).await?)
            }
        })
    }
}

impl Engine {
    /// Items of one run apply in order, and one failure does not stop the rest.
    pub async fn batch(
        &self,
        caller: May<Drive>,
        items: Vec<(RunId, BatchItem, Option<Idempotency>)>,
    ) -> Result<Vec<Result<BatchAnswer>>> {
        let (ticket, engine) = (Arc::new(self.admit(Lane::Report).await?), self.clone());
        // All are queued before any is awaited, so they share syncs.
        let queueing = whole(async move {
            let (mut replies, mut work) = (Vec::with_capacity(items.len()), 0);
            for (run, item, key) in items {
                if work >= WORK_BETWEEN_PAUSES {
                    work = 0;
                    let_others_run().await;
                }
                work += item.work();
                let (share, own) = (ticket.clone(), Ticket::of_item(item.lane()));
                let put = async move |run: &mut RunActor, engine: &Engine| {
                    let _share = share;
                    item.put_to(run, engine, caller.key, key).await
                };
                let reply = engine.ask_run(Some(*caller), run, own, put);
                // One that went on to the pool may first have used up all the work allowed here.
                work += if reply.is_answered() { 0 } else { WORK_BETWEEN_PAUSES / 4 };
                replies.push(reply);
            }
            (replies, ticket)
        });
        let (replies, _ticket) = queueing.await?;
        let mut answers = Vec::with_capacity(replies.len());
        for reply in replies {
            answers.push(reply.durable(self).await);
        }
        Ok(answers)
    }
}
