//! Finding calls, in any run.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use super::bits::Bits;
use super::segment::Segment;
use super::{COUNTED_MATCHES, GROUP, Kind, tagged};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::{AgentId, Id, KeyId, ProjectId, RunId};
use crate::domain::run::Run;
use crate::domain::search::{Query, Term};
use crate::domain::step::{Decision, Step};
use crate::domain::time::Timestamp;
use crate::store::index::{Page, Tag, Window, select};
use crate::store::tables::{BLOCKED_CALLS, Key, RUNS, Rows, View};
use crate::store::{Error, trace};

/// A window reaches no further than this many calls, since all before its end are held to be sorted.
pub const DEEPEST_CALL: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub words: Option<Query>,
    pub tool: Option<String>,
    pub decision: Option<Decision>,
    pub rule: Option<String>,
    pub agent: Option<AgentId>,
    pub subject: Option<String>,
    pub run: Option<RunId>,
    /// Made at or after this.
    pub since: Option<Timestamp>,
    /// Made before this.
    pub until: Option<Timestamp>,
    /// The engine sets it from the caller's key.
    pub owner: Option<KeyId>,
}

/// Points at a call. They sort oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKey {
    at: Timestamp,
    run: u64,
    step: u64,
}

#[derive(Clone, Debug)]
pub struct FoundCall {
    pub run: Run,
    /// In the run's trace.
    pub index: u64,
    pub step: Step,
}

/// How many of a run's calls were blocked, and how many wait for a person.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallMarks {
    pub blocked: u64,
    pub waiting: u64,
}

impl CallFilter {
    /// The likeliest to be rare come first.
    fn terms(&self) -> Vec<Term> {
        let words = self.words.iter().flat_map(Query::terms).copied();
        let fields = [
            self.rule.as_deref().map(Term::rule),
            self.tool.as_deref().map(Term::tool),
            self.decision.map(Term::decision),
        ];
        words.chain(fields.into_iter().flatten()).collect()
    }

    /// The runs of a group whose calls may be listed. `None` is all of them.
    fn runs_in(&self, view: &View, group: u64) -> Result<Option<Bits>, Error> {
        let tags = Tag::given([
            self.subject.as_deref().map(Tag::subject),
            self.owner.map(|key| Tag::RunOwnedBy(key.ordinal())),
        ]);
        if tags.is_empty() && self.agent.is_none() && self.run.is_none() {
            return Ok(None);
        }
        let mut runs = tagged(view, &tags, group)?;
        if let Some(agent) = self.agent.map(Id::ordinal) {
            let mut of_agent = tagged(view, &[Tag::RunOfAgent(agent)], group)?;
            of_agent.unite(&tagged(view, &[Tag::ExecutionOfAgent(agent)], group)?);
            runs.intersect(&of_agent);
        }
        if let Some(only) = self.run.map(Id::ordinal) {
            runs.retain(|run| group * GROUP + run as u64 == only);
        }
        Ok(Some(runs))
    }
}

/// The newest calls so far, and how many there have been.
struct Newest {
    calls: BinaryHeap<Reverse<CallKey>>,
    wanted: usize,
    total: u64,
}

impl Newest {
    fn may_want(&self, at: Timestamp) -> bool {
        self.calls.len() < self.wanted || self.calls.peek().is_some_and(|oldest| at >= oldest.0.at)
    }

    fn offer(&mut self, call: CallKey) {
        if self.calls.len() < self.wanted {
            self.calls.push(Reverse(call));
        } else if let Some(mut oldest) = self.calls.peek_mut().filter(|oldest| call > oldest.0) {
            oldest.0 = call;
        }
    }
}

impl View {
    /// Newest first.
    pub fn call_keys(
        &self,
        project: ProjectId,
        filter: &CallFilter,
        window: Window,
    ) -> Result<Page<CallKey>, Error> {
        // Another run may have the ordinal of an id that was made up.
        if filter.run.map(|id| self.run_row(id)).transpose()?.is_some_and(|row| row.is_none()) {
            return Ok(Page::default());
        }
        let span = filter.since.unwrap_or_default()..filter.until.unwrap_or(Timestamp::MAX);
        let segments = Segment::under(self, Kind::Call.key(project))?;
        let mut segments = segments.collect::<Result<Vec<_>, _>>()?;
        segments.retain(|own| own.header.latest >= span.start && own.header.earliest < span.end);
        segments.sort_by_key(|segment| Reverse(segment.header.latest));

        let wanted = window.skip.saturating_add(window.take).min(DEEPEST_CALL) as usize;
        let mut newest = Newest { calls: BinaryHeap::new(), wanted, total: 0 };
        let (mut terms, mut runs_by_group) = (filter.terms(), HashMap::new());
        for segment in &segments {
            if newest.total > COUNTED_MATCHES.max(wanted as u64)
                && !newest.may_want(segment.header.latest)
            {
                break;
            }
            let runs = match runs_by_group.entry(segment.group()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(filter.runs_in(self, segment.group())?),
            };
            if runs.as_ref().is_none_or(|runs| !runs.is_empty())
                && let Some(calls) = self.having_all(segment, &mut terms)?
            {
                self.gather(segment, calls, runs.as_ref(), &span, &mut newest)?;
            }
        }
        let calls = newest.calls.into_sorted_vec().into_iter().map(|call| call.0);
        Ok(Page { total: newest.total, ..window.of(calls) })
    }

    /// A term that rules a segment out moves to the front, since it may rule out the next too.
    fn having_all(&self, segment: &Segment, terms: &mut [Term]) -> Result<Option<Bits>, Error> {
        let mut calls = segment.everything();
        for position in 0..terms.len() {
            calls.intersect(&segment.having(self, terms[position])?.unwrap_or_default());
            if calls.is_empty() {
                terms[..=position].rotate_right(1);
                return Ok(None);
            }
        }
        Ok(Some(calls))
    }

    /// Takes those of a segment's `calls` that are of `runs` and within `span`.
    fn gather(
        &self,
        segment: &Segment,
        mut calls: Bits,
        runs: Option<&Bits>,
        span: &Range<Timestamp>,
        newest: &mut Newest,
    ) -> Result<(), Error> {
        if let Some(runs) = runs {
            let owners = segment.owners(self)?;
            calls.retain(|call| runs.contains(owners.of(call)));
        }
        let header = segment.header;
        let is_within = span.contains(&header.earliest) && span.contains(&header.latest);
        if !calls.is_empty() && (!is_within || newest.may_want(header.latest)) {
            let (owners, places) = (segment.owners(self)?, segment.places(self)?);
            let first_run = segment.group() * GROUP;
            calls.retain(|call| places.get(call).is_some_and(|place| span.contains(&place.at)));
            calls.each(|call| {
                let (place, run) = (places[call], first_run + owners.of(call) as u64);
                newest.offer(CallKey { at: place.at, run, step: place.step });
            });
        }
        newest.total += calls.count();
        Ok(())
    }

    /// `None` if its run has been erased.
    pub fn call_at(&self, key: CallKey) -> Result<Option<FoundCall>, Error> {
        let Some(row) = self.get(RUNS, &Key::number(key.run))? else { return Ok(None) };
        let step = trace::read_one(self, &row, key.step)?;
        Ok(Some(FoundCall { run: row.run, index: key.step, step }))
    }

    pub fn call_marks(&self, run: RunId) -> Result<CallMarks, Error> {
        let pending = [Tag::ApprovalOfRun(run.ordinal()), Tag::ApprovalIn(ApprovalStatus::Pending)];
        Ok(CallMarks {
            blocked: self.get(BLOCKED_CALLS, &Key::of(run))?.unwrap_or(0),
            waiting: select(self, &pending, Window { skip: 0, take: 0 })?.total,
        })
    }
}
