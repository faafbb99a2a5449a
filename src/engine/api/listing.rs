//! Lists that are read a piece at a time, since any one item may be as large as a request.

use crate::domain::access::{May, Read};
use crate::domain::approval::Approval;
use crate::domain::id::RunId;
use crate::domain::run::LabelledRun;
use crate::engine::admission::Lane;
use crate::engine::{ApprovalFilter, Engine, ExecutionFilter, Page, Result, RunFilter, Window};
use crate::store::{self, View};

const BYTES_PER_PIECE: usize = 1 << 20;

/// How to read the row of an ordinal, and to weigh it.
type Rows<T> = (fn(&View, u64) -> Result<Option<T>, store::Error>, fn(&T) -> usize);

const RUNS: Rows<LabelledRun> = (View::run_at, |run| run.labels.weight());
const APPROVALS: Rows<Approval> = (View::approval_at, Approval::weight);

pub struct Listing<T> {
    /// Of all that match, outside the window too.
    pub total: u64,
    /// The items that have been read. An ordinary page is one piece.
    pub piece: Vec<T>,
    unread: std::vec::IntoIter<u64>,
    rows: Rows<T>,
}

impl<T: Send + 'static> Listing<T> {
    fn of(
        view: &View,
        Page { items, total }: Page<u64>,
        rows: Rows<T>,
    ) -> Result<Self, store::Error> {
        Self { total, piece: Vec::new(), unread: items.into_iter(), rows }.read_on(view)
    }

    fn read_on(mut self, view: &View) -> Result<Self, store::Error> {
        let (mut bytes, (read, weigh)) = (0, self.rows);
        while bytes < BYTES_PER_PIECE
            && let Some(ordinal) = self.unread.next()
        {
            if let Some(item) = read(view, ordinal)? {
                bytes += weigh(&item);
                self.piece.push(item);
            }
        }
        Ok(self)
    }

    pub fn is_last_piece(&self) -> bool {
        self.unread.len() == 0
    }

    /// Moves on to the next piece. Its items are as they are now, so they may no longer match the
    /// filter. Those that have been erased are left out.
    pub async fn next(mut self, engine: &Engine) -> Result<Self> {
        self.piece.clear();
        engine.read(move |view| self.read_on(view)).await
    }
}

impl Engine {
    pub async fn list_runs(
        &self,
        caller: May<Read>,
        filter: RunFilter,
        window: Window,
    ) -> Result<Listing<LabelledRun>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| {
            Listing::of(view, view.run_ordinals(caller.project, &filter, window)?, RUNS)
        })
        .await
    }

    /// With the id of the last one listed, if more follow it.
    pub async fn list_executions(
        &self,
        caller: May<Read>,
        filter: ExecutionFilter,
        limit: u64,
    ) -> Result<(Listing<LabelledRun>, Option<RunId>)> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| {
            let page = view.execution_ordinals(caller.project, &filter, limit)?;
            let last = page.items.last().filter(|_| page.total > page.items.len() as u64);
            let last = last.map(|&ordinal| view.run_at(ordinal)).transpose()?.flatten();
            Ok((Listing::of(view, page, RUNS)?, last.map(|last| last.run.id)))
        })
        .await
    }

    pub async fn list_approvals(
        &self,
        caller: May<Read>,
        filter: ApprovalFilter,
        window: Window,
        oldest_first: bool,
    ) -> Result<Listing<Approval>> {
        self.query_approvals(caller, filter, move |view| {
            let mut page = view.approval_ordinals(caller.project, filter, window)?;
            if oldest_first {
                page.items.reverse();
            }
            Listing::of(view, page, APPROVALS)
        })
        .await
    }
}
