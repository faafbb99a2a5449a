//! Finding calls across runs.

use crate::domain::Error;
use crate::domain::access::{May, Read};
use crate::domain::id::{Id, RunId};
use crate::domain::run::LabelledRun;
use crate::engine::limits::admission::Lane;
use crate::engine::{CallFilter, CallMarks, Engine, FoundCall, Listing, Result, Window};
use crate::store::{DEEPEST_CALL, View};

impl Engine {
    /// Newest first. The total is exact up to `COUNTED_MATCHES`.
    pub async fn tool_calls(
        &self,
        caller: May<Read>,
        filter: CallFilter,
        window: Window,
    ) -> Result<Listing<FoundCall>> {
        let _ticket = self.admit(Lane::Read).await?;
        let (owner, only) = caller.list_limits();
        let run = match (filter.run, only) {
            (Some(asked), Some(only)) if asked != only => Some(RunId::none()),
            (asked, only) => asked.or(only),
        };
        let filter = CallFilter { owner, run, ..filter };
        let choose = move |view: &View| view.call_keys(caller.project, &filter, window);
        let found = self.list(choose, View::call_at).await?;
        if window.skip.saturating_add(window.take).min(found.total) > DEEPEST_CALL {
            let advice = "use `until` to reach older ones";
            let message = format!("pages reach only the newest {DEEPEST_CALL} calls; {advice}");
            return Err(Error::Invalid(message).into());
        }
        Ok(found)
    }
}

impl Listing<LabelledRun> {
    /// Each run with the counts of its blocked and waiting calls.
    pub fn marked(self) -> Listing<(LabelledRun, CallMarks)> {
        self.beside(|view, labelled| view.call_marks(labelled.run.id))
    }
}
