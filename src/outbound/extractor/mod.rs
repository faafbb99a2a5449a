//! Runs extractions, away from the requests that asked for them: a client that hangs up changes
//! nothing, and waiting on providers takes no room from guard calls.

mod attempts;
mod brakes;
mod plan;
mod prompt_size;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use self::plan::Plan;
pub use self::plan::Request;
use super::providers::Providers;
use crate::domain::access::{Drive, May};
use crate::domain::record::Idempotency;
use crate::engine::{Capacity, Engine, Error, Extracted, Party, Result, Share};

/// An extraction takes one more slot for each this many bytes of its prompt.
const BYTES_PER_SLOT: usize = 64 << 10;
const WAIT_FOR_SLOTS: Duration = Duration::from_millis(250);

/// `config.toml` explains each.
#[derive(Clone, Copy, Debug)]
pub struct ExtractorOptions {
    pub max_in_flight: u32,
    pub max_output_tokens: u32,
    pub deadline: Duration,
    pub provider_timeout: Duration,
}

pub struct Extractor {
    engine: Engine,
    providers: Providers,
    options: ExtractorOptions,
    slots: Arc<Capacity>,
}

impl Extractor {
    pub fn new(engine: Engine, providers: Providers, options: ExtractorOptions) -> Arc<Self> {
        let slots = Capacity::new(options.max_in_flight as usize);
        Arc::new(Self { engine, providers, options, slots })
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    /// An error before the first attempt means that no provider was called.
    pub async fn extract(
        self: &Arc<Self>,
        caller: May<Drive>,
        request: Request,
        prompt: String,
        idempotency: Option<Idempotency>,
    ) -> Result<Extracted> {
        if let Some(first) = self.engine.repeated_extraction(caller, idempotency).await? {
            return self.engine.extraction_once_ended(caller, first).await;
        }
        let plan = Plan::new(self, caller, request).await?;
        let slots = self.take_slots(1, prompt.len()).await?;
        let work = async move {
            let _slots = slots;
            plan.carry_out(prompt, idempotency).await
        };
        self.engine.detach(work).await?
    }

    /// Answers in the order of `prompts`. Each is begun as soon as one of `concurrency` is free.
    pub async fn extract_all(
        self: &Arc<Self>,
        caller: May<Drive>,
        request: Request,
        prompts: Vec<String>,
        concurrency: usize,
        idempotency: Option<Idempotency>,
    ) -> Result<Vec<Result<Extracted>>> {
        let key = move |index| idempotency.map(|batch| batch.for_item(index));
        let is_repeat = self.engine.repeated_extraction(caller, key(0)).await?.is_some();
        let plan = Arc::new(Plan::new(self, caller, request).await?);
        if !is_repeat {
            plan.open_legs().await?;
        }
        let workers = concurrency.min(prompts.len());
        let slots =
            Arc::new(self.take_slots(workers, prompts.iter().map(String::len).sum()).await?);
        let queue = Arc::new(Mutex::new(prompts.into_iter().enumerate()));
        let worker = |_| {
            let (engine, plan, queue, slots) =
                (self.engine.clone(), plan.clone(), queue.clone(), slots.clone());
            self.engine.detach(async move {
                let (_slots, next, mut answers) = (slots, || queue.lock().next(), Vec::new());
                while let Some((index, prompt)) = next() {
                    let answer = match engine.repeated_extraction(caller, key(index)).await {
                        Ok(Some(first)) => engine.extraction_once_ended(caller, first).await,
                        Ok(None) => plan.carry_out(prompt, key(index)).await,
                        Err(error) => Err(error),
                    };
                    answers.push((index, answer));
                }
                answers
            })
        };
        let answers = try_join_all((0..workers).map(worker)).await?;
        let mut answers: Vec<_> = answers.into_iter().flatten().collect();
        answers.sort_by_key(|(index, _)| *index);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    async fn take_slots(&self, calls: usize, bytes: usize) -> Result<Share> {
        let mut slots = self.slots.empty_share(Party::current());
        let taking = slots.grow((calls + bytes / BYTES_PER_SLOT).min(self.slots.size()));
        let taken = tokio::time::timeout(WAIT_FOR_SLOTS, taking).await;
        taken.map_err(|_| Error::OverLimit("max_provider_calls_in_flight"))?;
        Ok(slots)
    }
}
