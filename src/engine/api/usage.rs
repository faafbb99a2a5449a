//! The report of what was spent.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::domain::access::{May, Oversee};
use crate::domain::usage_report::{UsageGroup, UsageQuery, Used};
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Listing, Result};
use crate::memory::Use;
use crate::store::UsageCursor;

impl Engine {
    /// By day if it is grouped by that, and then the dearest first.
    pub async fn usage(
        &self,
        caller: May<Oversee>,
        query: UsageQuery,
    ) -> Result<Listing<(UsageGroup, Used)>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.catch_up().await?;
        let (store, project) = (self.core.store.clone(), caller.project);
        let mut charge = self.memory_of(project).empty(Use::Answers);
        let (rows, charge) = self
            .long_job(move || {
                let mut sums = HashMap::<UsageGroup, Used>::default();
                let mut next = Some(UsageCursor::new(project, &query));
                while let Some(cursor) = next {
                    let parts;
                    (parts, next) = store.view()?.usage(project, &query, cursor)?;
                    for (group, used) in parts {
                        if !sums.contains_key(&group) {
                            let (why, cure) = ("this report has too many rows", "ask for less");
                            charge.grow(group.bytes()).map_err(|full| full.because(why, cure))?;
                        }
                        sums.entry(group).or_default().add(used);
                    }
                }
                let mut rows = Vec::from_iter(sums);
                let rank = |(group, used): &(UsageGroup, Used)| {
                    (group.day, Reverse((used.usd, used.tokens)))
                };
                rows.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.0.cmp(&b.0)));
                Ok((rows, charge))
            })
            .await?;
        Ok(Listing::holding(self, rows, charge))
    }
}
