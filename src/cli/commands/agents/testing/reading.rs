//! Reading `tests`. Whatever a test says is either checked or refused, never ignored.

use std::fmt;

use crate::domain::approval::Quorum;
use crate::domain::guard::ToolCall;
use crate::domain::run::NewRun;
use crate::domain::step::{Decision, Report, StepKind};
use crate::domain::time::Timestamp;
use crate::http::fields::{Field, Parsed, fields};
use crate::http::openapi::{Unnamed, kind, optional};

/// Of tests, and of the entries of one.
const MOST_ITEMS: usize = 10_000;
const DECISIONS: [Decision; 3] = [Decision::Allow, Decision::Block, Decision::Escalate];
/// No OpenAPI schema is written for these shapes.
const KEY: Unnamed = optional(kind::json);

fields! {
    const AGENT: AgentFields = { tests: KEY }.loosely();
    const TEST: TestFields = {
        name: KEY, run: KEY, before: KEY, call: KEY, expect: KEY, rule: KEY,
        approvers: KEY, approvals_needed: KEY,
    };
    const CALL: CallFields = { tool: KEY, args: KEY, context: KEY, time: KEY };
    const EARLIER: EarlierFields = {
        tool: KEY, args: KEY, context: KEY, time: KEY,
        result: KEY, error: KEY, pending: KEY, expect: KEY, rule: KEY,
        user_message: KEY, llm_turn: KEY, new_run: KEY, child_run: KEY,
    };
    const RUN: RunFields = { goal: KEY, subject: KEY, session: KEY, external_id: KEY };
    const TURN: TurnFields = { tokens: KEY, cost_usd: KEY };
}

pub struct Test {
    pub name: String,
    /// The start of its run, what is `before`, and last its `call`.
    pub(super) entries: Vec<Entry>,
}

pub(super) struct Entry {
    /// Where the test has it, such as `before[0]`.
    pub at: String,
    pub time: Option<Timestamp>,
    pub event: Event,
}

pub(super) enum Event {
    /// What follows happens in this run.
    Run {
        new: NewRun,
        is_child: bool,
    },
    Step(Report),
    /// `step` is logged once the call has gone ahead.
    Call {
        call: ToolCall,
        expected: Answer,
        step: Option<Report>,
    },
}

/// What the guard says of a call. An expected one may leave the rule open.
#[derive(Clone)]
pub(super) struct Answer {
    pub decision: Decision,
    pub rule: Option<String>,
    /// Of an escalation: what its approval requires. An expected one is among those.
    pub quorums: Vec<Quorum>,
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.decision.name())?;
        self.rule.iter().try_for_each(|rule| write!(out, " by `{rule}`"))?;
        let quorums = Vec::from_iter(self.quorums.iter().map(Quorum::to_string)).join(", and ");
        if quorums.is_empty() { Ok(()) } else { write!(out, ", waiting for {quorums}") }
    }
}

/// The tests of one agent, given as JSON.
pub fn read(agent: &str) -> Parsed<Vec<Test>> {
    let field = AGENT.read(agent)?.tests;
    let tests = field.objects(MOST_ITEMS, &TEST, read_test)?.unwrap_or_default();
    let mut names = foldhash::HashSet::default();
    match tests.iter().find(|test| !names.insert(&test.name)) {
        Some(twin) => Err(field.invalid(format_args!("has two named `{}`", twin.name))),
        None => Ok(tests),
    }
}

fn read_test(given: TestFields<Field>) -> Parsed<Test> {
    let name = given.name.required(Field::name)?;
    let new = given.run.object(&RUN, read_run)?.unwrap_or_default();
    let start = Entry { at: "run".into(), time: None, event: Event::Run { new, is_child: false } };
    let earlier = given.before.objects(MOST_ITEMS, &EARLIER, read_earlier)?.unwrap_or_default();
    let earlier = (earlier.into_iter().enumerate()).map(|(index, (time, event))| Entry {
        at: format!("before[{index}]"),
        time,
        event,
    });

    let read = |call: CallFields<Field>| Ok((call.time.time()?, read_call(call)?));
    let (time, call) = given.call.required(|call| call.object(&CALL, read))?;
    let mut expected = read_answer(given.expect.required(read_decision)?, given.rule)?;
    let mut of_quorum = [given.approvers, given.approvals_needed].into_iter();
    if let Some(field) = of_quorum.find(|field| field.raw().is_some()) {
        if expected.decision != Decision::Escalate {
            return Err(field.invalid("needs `expect: escalate`"));
        }
        let names =
            given.approvers.expect("a list of names", |list| serde_json::from_str(list).ok())?;
        let approvals_needed = given.approvals_needed.count()?;
        expected.quorums.push(Quorum { approvers: names.unwrap_or_default(), approvals_needed });
    }
    let last = Entry { at: "call".into(), time, event: Event::Call { call, expected, step: None } };

    let entries = Vec::from_iter([start].into_iter().chain(earlier).chain([last]));
    if !entries.iter().filter_map(|entry| entry.time).is_sorted() {
        return Err(given.before.invalid("and `call` must be in the order of their times"));
    }
    Ok(Test { name, entries })
}

fn read_earlier(given: EarlierFields<Field>) -> Parsed<(Option<Timestamp>, Event)> {
    let EarlierFields { tool, args, context, result, error, pending, expect, rule, .. } = given;
    let EarlierFields { user_message, llm_turn, new_run, child_run, .. } = given;
    let of_call = [tool, args, context, result, error, pending, expect, rule];
    let of_call = of_call.into_iter().find(|field| field.raw().is_some());
    at_most_one(of_call.into_iter().chain([user_message, llm_turn, new_run, child_run]))?;

    let event = if let Some(input) = user_message.json()? {
        Event::Step(Report { kind: StepKind::UserMessage, input: Some(input), ..Report::default() })
    } else if let Some(turn) = llm_turn.object(&TURN, read_turn)? {
        Event::Step(turn)
    } else if let Some(new) = new_run.object(&RUN, read_run)? {
        Event::Run { new, is_child: false }
    } else if let Some(new) = child_run.object(&RUN, read_run)? {
        Event::Run { new, is_child: true }
    } else {
        read_earlier_call(given)?
    };
    Ok((given.time.time()?, event))
}

fn read_earlier_call(given: EarlierFields<Field>) -> Parsed<Event> {
    let EarlierFields { tool, args, context, time, result, error, pending, expect, rule, .. } =
        given;
    let call = read_call(CallFields { tool, args, context, time })?;
    let expected = read_answer(read_decision(expect)?.unwrap_or(Decision::Allow), rule)?;
    let is_pending = pending.flag()?.unwrap_or_default();
    let is_blocked = expected.decision == Decision::Block;
    // A call that has not run has neither a result nor an error.
    let not_run = is_pending.then_some(pending).into_iter().chain(is_blocked.then_some(expect));
    at_most_one([result, error].into_iter().chain(not_run))?;
    let step = Report {
        kind: StepKind::ToolCall,
        tool_name: Some(call.tool_name.clone()),
        output: result.json()?,
        error: error.json()?,
        ..Report::default()
    };
    Ok(Event::Call { call, expected, step: (!is_pending && !is_blocked).then_some(step) })
}

fn at_most_one<'a>(fields: impl Iterator<Item = Field<'a>>) -> Parsed<()> {
    let mut given = fields.filter(|field| field.raw().is_some());
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => {
            Err(first.invalid(format_args!("cannot go with `{}`", second.path())))
        }
        _ => Ok(()),
    }
}

fn read_call(given: CallFields<Field>) -> Parsed<ToolCall> {
    let tool_name = given.tool.required(Field::name)?;
    Ok(ToolCall { tool_name, args: given.args.json()?, context: given.context.json()? })
}

fn read_decision(field: Field) -> Parsed<Option<Decision>> {
    field.one_of(&DECISIONS, Decision::name)
}

fn read_answer(decision: Decision, rule: Field) -> Parsed<Answer> {
    match rule.name()? {
        Some(_) if decision == Decision::Allow => {
            Err(rule.invalid("needs `expect: block` or `expect: escalate`"))
        }
        rule => Ok(Answer { decision, rule, quorums: Vec::new() }),
    }
}

fn read_run(given: RunFields<Field>) -> Parsed<NewRun> {
    Ok(NewRun {
        goal: given.goal.text()?,
        subject: given.subject.name()?.map(Into::into),
        session: given.session.name()?,
        external_id: given.external_id.text()?,
        ..NewRun::default()
    })
}

fn read_turn(given: TurnFields<Field>) -> Parsed<Report> {
    Ok(Report {
        kind: StepKind::LlmTurn,
        tokens: given.tokens.count()?.unwrap_or_default(),
        cost: given.cost_usd.money()?.unwrap_or_default(),
        ..Report::default()
    })
}
