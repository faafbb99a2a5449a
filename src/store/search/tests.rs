//! The index against a plain scan, over seeded histories that span groups and fill segments.

use std::cmp::Reverse;
use std::sync::Arc;

use fastrand::Rng;
use wal::fake::FakeDisk;

use super::segment::Segment;
use super::*;
use crate::domain::budget::{Budget, Spend};
use crate::domain::guard::{Cause, Violation};
use crate::domain::id::{AgentId, Id, RunId};
use crate::domain::json::Json;
use crate::domain::record::{Change, Record};
use crate::domain::run::{Labels, Run, RunEvent, Shares, Status};
use crate::domain::step::{Decision, GuardRecord, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;
use crate::store::tables::{BLOCKED_CALLS, SEGMENT_PARTS, SEGMENTS};
use crate::store::{Durability, Recovered, RunFilter, codec, recover};

const TOOLS: [&str; 3] = ["pay", "Pay", "ask"];
const RULES: [&str; 2] = ["cap", "hours"];
const SUBJECTS: [&str; 3] = ["ada", "bo", "cy"];

struct PlainRun {
    run: Run,
    words: Vec<String>,
    calls: Vec<PlainCall>,
}

struct PlainCall {
    index: u64,
    at: Timestamp,
    tool: &'static str,
    decision: Decision,
    rule: Option<&'static str>,
    words: Vec<String>,
}

struct History {
    rng: Rng,
    store: Recovered,
    unfolded: Vec<Vec<u8>>,
    now: Timestamp,
    next_run: u64,
    runs: Vec<PlainRun>,
}

fn id<I: Id>(ordinal: u64) -> I {
    I::from_bits(u128::from(ordinal) << 32)
}

impl History {
    fn new(seed: u64) -> Self {
        let disk: Arc<dyn wal::Disk> = Arc::new(FakeDisk::new(seed));
        let store = recover(&disk, wal::Options::default(), 16 << 20).unwrap();
        let (rng, now) = (Rng::with_seed(seed), Timestamp::from_millis(1_800_000_000_000));
        Self { rng, store, unfolded: Vec::new(), now, next_run: 0, runs: Vec::new() }
    }

    /// Some words are in most calls, and some in one.
    fn words(&mut self, most: usize) -> Vec<String> {
        let word = |rng: &mut Rng| {
            let vocabulary = [2, 30, 1000, 1_000_000][rng.usize(..4)];
            format!("w_{}", rng.u32(..vocabulary))
        };
        (0..self.rng.usize(..=most)).map(|_| word(&mut self.rng)).collect()
    }

    fn maybe<T>(&mut self, choices: impl AsRef<[T]>) -> Option<T>
    where
        T: Copy,
    {
        self.rng.choice(choices.as_ref()).copied().filter(|_| self.rng.u8(..4) == 0)
    }

    fn record(&mut self, change: Change) {
        // The clock sometimes stands still, and sometimes goes back.
        self.now = Timestamp::from_millis(self.now.millis() + self.rng.u64(..5) - 1);
        self.unfolded.push(codec::encode(&Record { at: self.now, change, receipt: None }));
    }

    fn fold(&mut self) {
        let (records, fold) = (std::mem::take(&mut self.unfolded), &mut self.store.fold);
        let numbered = (fold.folded() + 1..).zip(records.iter().map(Vec::as_slice));
        fold.round(numbered, Durability::Visible).unwrap();
    }

    /// Ordinals rise by up to `stride`, so that a few runs span several groups.
    fn start(&mut self, stride: u64, projects: u64) {
        self.next_run += self.rng.u64(1..=stride);
        let subject = self.maybe(SUBJECTS).map(Into::into);
        let run = Run {
            id: id(self.next_run),
            project: id(self.rng.u64(..projects)),
            agent: id(self.rng.u64(..3)),
            budget: Budget::default(),
            status: Status::Running,
            spent: Spend::default(),
            late: Spend::default(),
            trace_length: 0,
            checkpoint: None,
            execution: None,
            shares: Some(Box::new(Shares { subject, ..Shares::default() })),
            started_at: self.now,
            updated_at: self.now,
            ended_at: None,
            owner: self.maybe([id(0), id(1)]),
        };
        let words = self.words(3);
        let labels = Labels { goal: Some(words.join(", ")), ..Labels::default() };
        self.record(Change::RunStarted { run: Box::new(run.clone()), labels });
        self.runs.push(PlainRun { run, words, calls: Vec::new() });
    }

    fn step(&mut self) {
        let (words, tool, rule) = (self.words(4), TOOLS[self.rng.usize(..3)], self.maybe(RULES));
        let action = rule.map(|_| if self.rng.bool() { Action::Block } else { Action::Escalate });
        let source = rule.zip(action).map_or(Source::CLIENT, |(rule, action)| {
            let violation = Violation::new(tool, action, Cause::named(rule), String::new(), "");
            Source::Guard(Box::new(GuardRecord::new(violation, 1)))
        });
        let is_call = rule.is_some() || self.rng.u8(..10) > 0;
        let report = Report {
            kind: if is_call { StepKind::ToolCall } else { StepKind::LlmTurn },
            tool_name: Some(tool.into()),
            input: Some(Json::from(serde_json::json!([words.join(" ").to_uppercase()]))),
            ..Report::default()
        };
        let (at, chosen) = (self.now, self.rng.usize(..self.runs.len()));
        let PlainRun { run, calls, .. } = &mut self.runs[chosen];
        let (id, index, decision) = (run.id, run.trace_length, action.into());
        calls.extend(is_call.then_some(PlainCall { index, at, tool, decision, rule, words }));
        run.trace_length += 1;
        let step = Arc::new(Step { at, report, source, late: false });
        self.record(Change::Run { run: id, events: vec![RunEvent::StepLogged(step)] });
    }

    fn erase(&mut self) -> PlainRun {
        let erased = self.runs.remove(self.rng.usize(..self.runs.len()));
        self.record(Change::Run { run: erased.run.id, events: vec![RunEvent::Erased] });
        erased
    }

    fn check(&mut self) {
        self.fold();
        for _ in 0..25 {
            let chosen = &self.runs[self.rng.usize(..self.runs.len())];
            let call = self.rng.choice(&chosen.calls);
            let (run, at) = (chosen.run.id, call.map_or(self.now, |call| call.at));
            let (project, own) = (chosen.run.project, call.map(|call| call.words.clone()));
            let mut words = own.filter(|_| self.rng.bool()).unwrap_or_else(|| self.words(2));
            words.truncate(self.rng.usize(..4));
            let window = Window { skip: self.maybe([1, 30, 10_500]).unwrap_or(0), take: 10 };
            let filter = CallFilter {
                words: Query::parse(&words.join(" ")).unwrap(),
                tool: self.maybe(TOOLS).map(Into::into),
                decision: self.maybe(Decision::ALL),
                rule: self.maybe(RULES).map(Into::into),
                agent: self.maybe([id::<AgentId>(0), id(1)]),
                subject: self.maybe(SUBJECTS).filter(|_| self.rng.bool()).map(Into::into),
                run: self.maybe([run]).filter(|_| self.rng.bool()),
                since: self.maybe([at]),
                until: self.maybe([at, self.now]),
                owner: self.maybe([id(0)]).filter(|_| self.rng.bool()),
            };
            self.check_calls(project, &filter, &words, window);
            self.check_calls(project, &CallFilter::default(), &[], window);
            self.check_runs(project, &filter, &words, window);
        }
    }

    fn runs_of(&self, project: ProjectId, filter: &CallFilter) -> impl Iterator<Item = &PlainRun> {
        self.runs.iter().filter(move |PlainRun { run, .. }| {
            let subject = run.shares().subject.as_deref();
            run.project == project
                && filter.agent.is_none_or(|agent| run.agent == agent)
                && filter.subject.as_deref().is_none_or(|wanted| subject == Some(wanted))
                && filter.run.is_none_or(|id| run.id == id)
                && filter.owner.is_none_or(|key| run.owner == Some(key))
        })
    }

    fn check_calls(
        &self,
        project: ProjectId,
        filter: &CallFilter,
        words: &[String],
        window: Window,
    ) {
        let mut expected: Vec<(Timestamp, RunId, u64)> = Vec::new();
        for PlainRun { run, calls, .. } in self.runs_of(project, filter) {
            let matching = calls.iter().filter(|call| {
                words.iter().all(|word| call.words.contains(word))
                    && filter.tool.as_deref().is_none_or(|tool| call.tool == tool)
                    && filter.decision.is_none_or(|decision| call.decision == decision)
                    && filter.rule.as_deref().is_none_or(|rule| call.rule == Some(rule))
                    && is_within(filter, call.at)
            });
            expected.extend(matching.map(|call| (call.at, run.id, call.index)));
        }
        expected.sort_by_key(|call| Reverse(*call));
        let view = self.store.fold.store().view().unwrap();
        let Page { items, total } = view.call_keys(project, filter, window).unwrap();
        let found = items.into_iter().map(|key| view.call_at(key).unwrap().unwrap());
        let items = found.map(|call| (call.step.at, call.run.id, call.index)).collect();
        assert_same(Page { items, total }, window.of(expected.into_iter()), filter);
    }

    fn check_runs(
        &self,
        project: ProjectId,
        filter: &CallFilter,
        words: &[String],
        window: Window,
    ) {
        let view = self.store.fold.store().view().unwrap();
        let mut expected = Vec::new();
        for PlainRun { run, words: own, calls } in self.runs_of(project, filter) {
            let has = |word| own.contains(word) || calls.iter().any(|one| one.words.contains(word));
            if words.iter().all(has) && is_within(filter, run.started_at) {
                expected.insert(0, run.id.ordinal());
            }
            let blocked = calls.iter().filter(|call| call.decision == Decision::Block).count();
            assert_eq!(view.call_marks(run.id).unwrap().blocked, blocked as u64);
        }
        let CallFilter { words, agent, subject, run: only, since, until, owner, .. } =
            filter.clone();
        let runs =
            RunFilter { words, agent, subject, only, since, until, owner, ..Default::default() };
        let found = view.run_ordinals(project, &runs, window).unwrap();
        assert_same(found, window.of(expected.into_iter()), filter);
    }

    fn segments(&self) -> Vec<Segment> {
        let view = self.store.fold.store().view().unwrap();
        Segment::under(&view, Key::EMPTY).unwrap().map(Result::unwrap).collect()
    }
}

fn is_within(filter: &CallFilter, at: Timestamp) -> bool {
    filter.since.is_none_or(|since| at >= since) && filter.until.is_none_or(|until| at < until)
}

fn assert_same<T: PartialEq + std::fmt::Debug>(found: Page<T>, all: Page<T>, filter: &CallFilter) {
    assert_eq!(found.items, all.items, "{filter:?}");
    let least = all.total.min(COUNTED_MATCHES + 1);
    assert!((least..=all.total).contains(&found.total), "{} for {filter:?}", found.total);
}

#[test]
fn every_search_finds_what_a_plain_scan_does() {
    for seed in 0..4 {
        let mut history = History::new(seed);
        history.start(1, 1);
        for turn in 1..=3000 {
            match history.rng.u16(..100) {
                0..4 => history.start(800, 2),
                4 if history.runs.len() > 1 => drop(history.erase()),
                5..8 => history.fold(),
                _ => history.step(),
            }
            if turn % 1000 == 0 {
                history.check();
            }
        }
        assert!(history.next_run > 2 * GROUP);
    }
}

#[test]
fn full_segments_are_searched_and_erased_like_small_ones() {
    let mut history = History::new(9);
    (0..40).for_each(|_| history.start(3, 1));
    for steps in [19_000, 3000, 3000, 10] {
        (0..steps).for_each(|_| history.step());
        history.fold();
    }
    assert!(history.segments().iter().any(|segment| segment.header.entries == 16_000));
    history.erase();
    history.check();
}

#[test]
fn only_a_conversation_is_found_by_its_messages() {
    let mut history = History::new(3);
    history.start(1, 1);
    let plain = history.runs[0].run.clone();
    let shares = Some(Box::new(Shares { is_conversation: true, ..Shares::default() }));
    let run = Box::new(Run { id: id(7), shares, ..plain.clone() });
    history.record(Change::RunStarted { run, labels: Labels::default() });
    let input = Some(Json::from(serde_json::json!("Where is my parcel?")));
    let report = Report { kind: StepKind::UserMessage, input, ..Report::default() };
    let step = Arc::new(Step { at: history.now, report, source: Source::CLIENT, late: false });
    for run in [plain.id, id(7)] {
        history.record(Change::Run { run, events: vec![RunEvent::StepLogged(step.clone())] });
    }
    history.fold();
    let filter = RunFilter { words: Query::parse("parcel").unwrap(), ..RunFilter::default() };
    let view = history.store.fold.store().view().unwrap();
    assert_eq!(view.run_ordinals(plain.project, &filter, Window::ALL).unwrap().items, [7]);
}

#[test]
fn many_small_rounds_leave_few_segments() {
    let mut history = History::new(1);
    history.start(1, 1);
    for _ in 0..300 {
        (0..5).for_each(|_| history.step());
        history.fold();
    }
    assert!(history.segments().len() <= 4, "{}", history.segments().len());
}

#[test]
fn an_erased_run_leaves_no_term_and_the_last_leaves_no_row() {
    let mut history = History::new(2);
    (0..5).for_each(|_| history.start(GROUP / 2, 1));
    let all_words = |run: &PlainRun| -> Vec<String> {
        run.calls.iter().flat_map(|call| &call.words).chain(&run.words).cloned().collect()
    };
    while !history.runs.is_empty() {
        (0..200).for_each(|_| history.step());
        let erased = all_words(&history.erase());
        history.fold();
        let (view, segments) = (history.store.fold.store().view().unwrap(), history.segments());
        let kept = Vec::from_iter(history.runs.iter().flat_map(all_words));
        for word in erased {
            let term = Query::parse(&word).unwrap().unwrap().terms()[0];
            let is_stored = segments.iter().any(|own| own.having(&view, term).unwrap().is_some());
            assert_eq!(is_stored, kept.contains(&word), "{word}");
        }
    }
    let view = history.store.fold.store().view().unwrap();
    assert!(view.all(SEGMENTS, Key::EMPTY).unwrap().is_empty());
    assert!(view.all(SEGMENT_PARTS, Key::EMPTY).unwrap().is_empty());
    assert!(view.all(BLOCKED_CALLS, Key::EMPTY).unwrap().is_empty());
}
