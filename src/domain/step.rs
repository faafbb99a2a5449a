//! One entry in a run's trace.

use serde::{Deserialize, Serialize};

pub use super::billing::Billing;
use super::budget::Spend;
use super::counter::Reading;
use super::guard::history::{CallEvent, Event, Progress};
use super::guard::{CallKind, Violation};
use super::id::ApprovalId;
use super::json::Json;
use super::money::Money;
use super::redact::HiddenInStep;
use super::time::Timestamp;
use super::tool::Action;

/// What a client says happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub kind: StepKind,
    pub tool_name: Option<String>,
    pub input: Option<Json>,
    pub output: Option<Json>,
    pub error: Option<Json>,
    pub context: Option<Json>,
    pub validation_errors: Option<Json>,
    pub retry_log: Option<Json>,
    pub approval: Option<ApprovalId>,
    pub tokens: u64,
    pub cost: Money,
    pub latency_ms: Option<f64>,
    pub billing: Option<Box<Billing>>,
    /// Set by the engine, if it has redacted the step.
    #[serde(default)]
    pub hidden: Option<Box<HiddenInStep>>,
}

impl Report {
    /// The length of all the users' JSON in it.
    pub fn json_bytes(&self) -> usize {
        let Self { input, output, error, context, validation_errors, retry_log, .. } = self;
        let texts = [input, output, error, context, validation_errors, retry_log];
        texts.into_iter().flatten().chain(self.usage()).map(|json| json.text().len()).sum()
    }

    /// With stand-ins for its redacted values.
    pub fn input_for_rules(&self) -> Option<&Json> {
        self.hidden.as_ref().and_then(|own| own.input.as_ref()).or(self.input.as_ref())
    }

    pub fn output_for_rules(&self) -> Option<&Json> {
        self.hidden.as_ref().and_then(|own| own.output.as_ref()).or(self.output.as_ref())
    }

    pub fn spend(&self) -> Spend {
        let steps = u64::from(!matches!(
            self.kind,
            StepKind::Outcome | StepKind::ShadowDecision | StepKind::UserMessage
        ));
        Spend { steps, tokens: self.tokens, usd: self.cost }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepKind {
    #[default]
    LlmTurn,
    ToolCall,
    FinalOutput,
    ApprovalGate,
    /// An execution's step that calls nothing outside.
    Local,
    /// How an execution's step went. It is part of that step, and is not counted as another.
    Outcome,
    /// Where shadow tools would have decided otherwise. It uses no budget.
    ShadowDecision,
    /// What a person said to the agent. It uses no budget.
    UserMessage,
}

impl StepKind {
    /// The kinds that a client may log.
    pub const LOGGED: [Self; 5] =
        [Self::LlmTurn, Self::ToolCall, Self::FinalOutput, Self::ApprovalGate, Self::UserMessage];

    pub fn name(self) -> &'static str {
        match self {
            Self::LlmTurn => "llm_turn",
            Self::ToolCall => "tool_call",
            Self::FinalOutput => "final_output",
            Self::ApprovalGate => "approval_gate",
            Self::Local => "local",
            Self::Outcome => "outcome",
            Self::ShadowDecision => "shadow_decision",
            Self::UserMessage => "user_message",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub at: Timestamp,
    pub report: Report,
    pub source: Source,
    /// It arrived after the run had stopped.
    pub late: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// `allowed_at` is when the guard let the call through, if the run still remembered it.
    Client {
        allowed_at: Option<Timestamp>,
        /// Where in the run that was.
        #[serde(default)]
        position: Option<Position>,
    },
    Guard(Box<GuardRecord>),
    /// Of the execution's step at index `call`.
    Outcome {
        call: u64,
        succeeded: bool,
    },
    Shadow,
}

impl Source {
    /// Of a step that says nothing of a guard call.
    pub const CLIENT: Self = Self::Client { allowed_at: None, position: None };
}

/// A point in a run's own order of events, which times cannot give within one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The index of the next step.
    pub step: u64,
    /// Rises with each call that is allowed before that step.
    pub order: u64,
}

impl Position {
    pub fn of_step(index: u64) -> Self {
        Self { step: index, order: u64::MAX }
    }
}

/// Why the guard stored an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardRecord {
    pub violation: Violation,
    /// What was done: an escalation that would take the run's last step is blocked instead.
    pub action: Action,
    pub agent_version: u64,
    /// So that replay knows of counted calls that were never logged.
    pub readings: Vec<Reading>,
    /// Whether it failed a schema that the run supplied, and not one of the agent's.
    pub by_run_schema: bool,
    /// Whether blocked content was taken out of the stored arguments.
    #[serde(default)]
    pub is_masked: bool,
}

impl GuardRecord {
    pub fn new(violation: Violation, agent_version: u64) -> Self {
        Self {
            action: violation.action,
            violation,
            agent_version,
            readings: Vec::new(),
            by_run_schema: false,
            is_masked: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Allow,
    Block,
    Escalate,
}

impl Decision {
    pub const ALL: [Self; 3] = [Self::Allow, Self::Block, Self::Escalate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
            Self::Escalate => "escalate",
        }
    }
}

impl From<Option<Action>> for Decision {
    fn from(action: Option<Action>) -> Self {
        match action {
            None => Self::Allow,
            Some(Action::Block) => Self::Block,
            Some(Action::Escalate) => Self::Escalate,
        }
    }
}

impl Step {
    /// Of an execution's step: its arguments, or in its outcome its result.
    pub fn payload(&self) -> Option<Json> {
        self.report.input.clone().or_else(|| self.report.output.clone())
    }

    pub fn payload_for_rules(&self) -> Option<Json> {
        self.report.input_for_rules().or(self.report.output_for_rules()).cloned()
    }

    /// A result or an error as the execution's agent reported it, while the execution lasts.
    pub fn payload_for_agent(&self) -> Option<Json> {
        self.real_outcome().cloned().or_else(|| self.payload())
    }

    pub fn real_outcome(&self) -> Option<&Json> {
        self.report.hidden.as_ref()?.real.as_ref()
    }

    pub fn guard_record(&self) -> Option<&GuardRecord> {
        match &self.source {
            Source::Guard(record) => Some(record),
            Source::Client { .. } | Source::Outcome { .. } | Source::Shadow => None,
        }
    }

    /// What it says, as an agent run's step, to the rules that look back. Only the calls of
    /// `wanted` tools are told of.
    pub fn events(&self, wanted: impl Fn(CallKind, &str) -> bool) -> impl Iterator<Item = Event> {
        let (report, mut events) = (&self.report, Vec::new());
        match (&self.source, report.kind, &report.tool_name) {
            (Source::Client { allowed_at, .. }, StepKind::ToolCall, Some(name))
                if wanted(CallKind::Tool, name) =>
            {
                let progress = match report.error {
                    None => Progress::Succeeded(
                        report.output_for_rules().cloned().unwrap_or_else(Json::null),
                    ),
                    Some(_) => Progress::Failed,
                };
                let (kind, name, args) =
                    (CallKind::Tool, name.clone(), report.input_for_rules().cloned());
                let started_at = allowed_at.unwrap_or(self.at);
                let call = CallEvent { kind, name, args, progress, started_at };
                events.extend(call.with_start().map(Event::Call));
            }
            (_, StepKind::UserMessage, _) => events.extend(
                report
                    .input_for_rules()
                    .into_iter()
                    .chain(report.output_for_rules())
                    .cloned()
                    .map(Event::UserMessage),
            ),
            _ => {}
        }
        events.into_iter().chain((report.tokens > 0).then_some(Event::Tokens(report.tokens)))
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let record = self.guard_record().map_or(0, |record| 4 * record.violation.guidance.len());
        let billing = self.report.billing.iter();
        let model =
            billing.flat_map(|own| [&own.model, &own.provider, &own.service_tier]).flatten();
        let names: usize = self.report.tool_name.iter().chain(model).map(String::len).sum();
        let hidden = self.report.hidden.as_ref().map_or(0, |own| own.bytes());
        size_of::<Self>() + 64 + self.report.json_bytes() + record + names + hidden
    }
}
