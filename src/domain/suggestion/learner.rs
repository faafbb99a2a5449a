//! Counting recorded calls, one run after another.

use foldhash::HashMap;

use super::earlier::{Earlier, hash};
use super::field::{Field, Priors, Visit, may_be_an_id};
use super::{Room, Suggestion, tools};
use crate::domain::guard::history::{CallEvent, Event, Progress, read_result};
use crate::domain::guard::{Args, RuleSet, ToolCall};
use crate::domain::json::{Document, Kind};
use crate::domain::replay::{Fate, Moment, Recorded};
use crate::domain::run::LabelledRun;

/// Of tools that are not registered. Later ones are not counted.
const MOST_NEW_TOOLS: usize = 2_000;
const LONGEST_NAME: usize = 1_024;
const MOST_FIELDS: usize = 10_000;
const MOST_FIELDS_OF_A_TOOL: usize = 200;
/// Calls with more equal calls before them are counted together.
pub(super) const MOST_REPEATS: usize = 200;

pub struct Learner<'a> {
    rules: &'a RuleSet,
    /// The agent's own tools, and then the others as they were met.
    tools: Vec<Usage>,
    positions: HashMap<String, usize>,
    spare_fields: usize,
    runs: u64,
    calls: u64,
    customer: u64,
    earlier: Earlier,
}

/// How one tool has been called.
#[derive(Default)]
pub(super) struct Usage {
    pub name: String,
    pub calls: u64,
    /// Calls that went ahead with arguments that are no object, as a registered tool's cannot.
    pub shapeless: u64,
    /// This and the rest are of the other calls that went ahead.
    pub args: Field,
    fields: usize,
    /// By the number of equal calls before each in its run.
    pub repeats: Vec<u64>,
    /// The tools that had succeeded in the run.
    pub priors: Priors,
}

impl<'a> Learner<'a> {
    /// `rules` are those in force.
    pub fn new(rules: &'a RuleSet) -> Self {
        let names = rules.tools().tools().iter().map(|tool| tool.name.clone());
        Self {
            rules,
            tools: names.clone().map(|name| Usage { name, ..Usage::default() }).collect(),
            positions: names.zip(0..).collect(),
            spare_fields: MOST_FIELDS,
            runs: 0,
            calls: 0,
            customer: 0,
            earlier: Earlier::default(),
        }
    }

    pub fn start_run(&mut self, LabelledRun { run, labels }: &LabelledRun) {
        self.runs += 1;
        self.customer = run.shares().subject.as_deref().or(run.session()).map_or(self.runs, hash);
        self.earlier = Earlier::new(labels.goal.as_deref());
    }

    /// Takes what happened in that run, in the order of its trace.
    pub fn add(&mut self, at: Moment, recorded: Recorded) {
        match recorded {
            Recorded::Call(call, fate) => self.add_call(&call, fate, at),
            Recorded::Event(Event::Call(call)) => self.add_outcome(&call, at),
            Recorded::Event(Event::UserMessage(message)) => {
                if let Ok(message) = Document::read(&message) {
                    self.earlier.add_message(message.root(), at);
                }
            }
            Recorded::Event(Event::Tokens(_)) => {}
        }
    }

    pub fn finish(self, room: Room) -> Suggestion {
        Suggestion {
            runs: self.runs,
            calls: self.calls,
            ..tools::suggest(self.rules, &self.tools, room)
        }
    }

    /// Of the tool that a call of this name is guarded as.
    fn position(&mut self, called: &str) -> Option<usize> {
        let registered = self.rules.tools();
        let known = self.positions.get(called);
        if let Some(at) = known.or_else(|| self.positions.get(registered.registered_name(called)?))
        {
            return Some(*at);
        }
        let at = self.tools.len();
        (at < registered.tools().len() + MOST_NEW_TOOLS && called.len() <= LONGEST_NAME).then(
            || {
                self.positions.insert(called.into(), at);
                self.tools.push(Usage { name: called.into(), ..Usage::default() });
                at
            },
        )
    }

    fn add_call(&mut self, call: &ToolCall, fate: Fate, at: Moment) {
        self.calls += 1;
        let Some(position) = self.position(&call.tool_name) else { return };
        let (tool, args) = (&mut self.tools[position], Args::new(call.args.as_ref()));
        tool.calls += 1;
        // Arguments with two readings are blocked whatever the rules say.
        let Ok(document) = args.read() else { return };
        let (root, teaches) = (document.root(), fate == Fate::Stood && call.args.is_some());
        if root.kind() != Kind::Object {
            tool.shapeless += u64::from(teaches);
            return;
        }
        if fate == Fate::NotLogged {
            return self.earlier.add_unlogged(position, root, at);
        }
        let repeats = self.earlier.add_call(position, root, at).min(MOST_REPEATS as u64) as usize;
        if !teaches {
            return;
        }
        tool.repeats.resize(tool.repeats.len().max(repeats + 1), 0);
        tool.repeats[repeats] += 1;
        tool.priors.add(self.earlier.succeeded(at));

        let spare_fields = self.spare_fields.min(MOST_FIELDS_OF_A_TOOL - tool.fields);
        let (call, run, customer, earlier) = (self.calls, self.runs, self.customer, &self.earlier);
        let mut visit = Visit { call, run, customer, at, earlier, spare_fields };
        tool.args.add(root, &mut visit);
        tool.fields += spare_fields - visit.spare_fields;
        self.spare_fields -= spare_fields - visit.spare_fields;
    }

    fn add_outcome(&mut self, call: &CallEvent, at: Moment) {
        let Progress::Succeeded(logged) = &call.progress else { return };
        let Some(result) = read_result(logged) else { return };
        self.earlier.add_result(Document::read(&result).ok().as_ref().map(Document::root), at);

        let Some(position) = self.position(&call.name) else { return };
        self.earlier.add_success(position, at);
        let args = Args::new(call.args.as_ref());
        let Ok(args) = args.read() else { return };
        for (key, value) in args.root().members().filter(|(_, value)| may_be_an_id(*value)) {
            let name = key.name();
            self.earlier.add_success_with(position, &name, value, at);
            if let Some(field) = self.tools[position].args.member_mut(&name) {
                field.answered += 1;
                field.echoed += u64::from(self.earlier.is_in_latest_result(value));
            }
        }
    }
}
