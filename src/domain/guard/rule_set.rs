//! All of an agent's rules, compiled.

use std::sync::Arc;

use super::args::Args;
use super::bundle::Bundle;
use super::history::{CallEvent, Clause, Entry, read_result};
use super::predicates::{Content, Target};
use super::{Assessment, CallKind, Proposal, Stage, Toolbox};
use crate::domain::agent::{AgentConfig, Settings};
use crate::domain::counter::Calendar;
use crate::domain::json::Json;
use crate::domain::tool::Action;
use crate::domain::tool_patch::patch;
use crate::domain::zone::Zone;

#[derive(Clone, Debug)]
pub struct RuleSet {
    /// The agent's name, which a bundle's rules can select by.
    pub agent: String,
    pub tools: Arc<Toolbox>,
    pub bundle: Option<Arc<Bundle>>,
    /// None if they pass.
    pub unknown_tools: Option<Action>,
    /// For tools that set none of their own.
    pub max_repeats: Option<u64>,
    pub timezone: Calendar,
}

/// The rules that an agent enforces, and those that it only tries on live traffic.
#[derive(Debug)]
pub struct Rules {
    pub enforced: RuleSet,
    pub shadow: Option<RuleSet>,
}

impl Rules {
    /// For a stored config, whose tools are compiled as `tools`.
    pub fn compile(config: &AgentConfig, tools: Arc<Toolbox>, timezone: Calendar) -> Self {
        let settings = &config.agent.settings;
        let enforced = RuleSet { timezone, ..RuleSet::compile(settings, tools, timezone.zone) };
        let shadow = settings.shadow.as_ref().map(|shadow| {
            // A patch whose tool has since been removed has nothing left to try.
            let (tools, _) = patch(&config.tools, &shadow.patches, "");
            RuleSet { tools: Arc::new(Toolbox::reopen(tools)), ..enforced.clone() }
        });
        Self { enforced, shadow }
    }

    /// Whether two versions of an agent compile to the same rules.
    pub fn are_same(a: &AgentConfig, b: &AgentConfig) -> bool {
        fn read(own: &Settings) -> impl PartialEq {
            (&own.name, &own.bundle, &own.shadow, own.unknown_tools, own.max_repeats, own.timezone)
        }
        a.agent.tools_version == b.agent.tools_version
            && read(&a.agent.settings) == read(&b.agent.settings)
    }

    /// The enforced set, then the shadow.
    pub fn sets(&self) -> impl Iterator<Item = &RuleSet> {
        [&self.enforced].into_iter().chain(&self.shadow)
    }

    pub fn is_slow(&self, proposal: Proposal) -> bool {
        self.sets().any(|rules| rules.is_slow(proposal))
    }

    pub fn assess(&self, proposal: Proposal) -> Assessment {
        let mut assessment = self.enforced.assess(proposal);
        let shadow = self.shadow.as_ref().filter(|_| proposal.stage == Stage::Proposed);
        assessment.shadow = shadow.map(|shadow| Box::new(shadow.assess(proposal)));
        assessment
    }
}

impl RuleSet {
    /// A bundle that no longer compiles denies every call.
    pub fn compile(settings: &Settings, tools: Arc<Toolbox>, server_timezone: Zone) -> Self {
        Self {
            agent: settings.name.clone(),
            tools,
            bundle: settings.bundle.as_ref().map(|text| Arc::new(Bundle::reopen(text))),
            unknown_tools: settings.unknown_tools,
            max_repeats: settings.max_repeats,
            timezone: settings.timezone.unwrap_or(server_timezone).into(),
        }
    }

    /// Whether assessing might hold a thread for more than a moment.
    pub fn is_slow(&self, Proposal { call, kind, schemas, .. }: Proposal) -> bool {
        let (name, bytes) = (&call.tool_name, call.args.as_ref().map_or("{}", Json::text).len());
        (kind != CallKind::Llm && self.tools.is_slow(name, bytes))
            || schemas.is_some_and(|schemas| schemas.is_slow(name, bytes))
            || self.bundle.as_ref().is_some_and(|bundle| bundle.is_slow(bytes))
    }

    /// All that the rules say of a call by itself.
    pub fn assess(&self, proposal: Proposal) -> Assessment {
        let Proposal { call, kind, stage, .. } = proposal;
        let mut assessment = match kind {
            CallKind::Llm => Assessment::new(arguments(kind, call.args.as_ref()), stage),
            // Calling a tool "local" does not get it past its own rules.
            CallKind::Tool | CallKind::Local => self.tools.assess(proposal, self),
        };
        let supplied = proposal.schemas.filter(|_| kind != CallKind::Llm);
        if let Some(checked) = supplied.and_then(|own| own.check(&call.tool_name, &assessment.args))
        {
            assessment.add_run_schema(checked);
        }
        if let Some(bundle) = &self.bundle {
            let (target, args) =
                (self.target(kind, &call.tool_name), Content::new(Some(&assessment.args)));
            let candidates = bundle.candidates(&self.agent, target, &args);
            let mut counting = bundle.clauses_about(target).filter(|own| own.result.is_none());
            assessment.reads_args |= args.was_read();
            assessment.counts_in_history = counting.next().is_some();
            assessment.candidates = Some(candidates);
        }
        assessment
    }

    /// Whether any rule looks at the earlier runs of a session.
    pub fn reads_session(&self) -> bool {
        self.bundle.as_ref().is_some_and(|bundle| bundle.reads_session())
    }

    /// Whether any rule could count such a call later.
    pub fn remembers(&self, kind: CallKind, name: &str) -> bool {
        self.clauses_about(kind, name).next().is_some()
    }

    /// What an event adds to a history. It may be slow.
    pub fn entries(&self, event: &CallEvent) -> Vec<Entry> {
        let clauses = self.clauses_about(event.kind, &event.name);
        let mut clauses =
            clauses.filter(|clause| clause.result.is_some() == event.result.is_some()).peekable();
        if clauses.peek().is_none() {
            return Vec::new();
        }
        let result = match event.result.as_ref().map(read_result) {
            Some(None) => return Vec::new(),
            result => result.flatten(),
        };
        let args = arguments(event.kind, event.args.as_ref());
        let (args, result) = (Content::new(Some(&args)), Content::new(result.as_ref()));
        clauses.filter_map(|clause| clause.entry(&args, &result)).collect()
    }

    fn clauses_about<'a>(
        &'a self,
        kind: CallKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Clause>> {
        let target = self.target(kind, name);
        let of_bundle = self.bundle.iter().flat_map(move |bundle| bundle.clauses_about(target));
        let required = target.registered.filter(|_| kind == CallKind::Tool);
        required.into_iter().flat_map(|tool| self.tools.clauses_about(tool)).chain(of_bundle)
    }

    fn target<'a>(&'a self, kind: CallKind, name: &'a str) -> Target<'a> {
        let registered = (kind != CallKind::Llm).then(|| self.tools.registered_name(name));
        Target { kind, name, registered: registered.flatten() }
    }
}

/// As the rules read them.
fn arguments(kind: CallKind, sent: Option<&Json>) -> Json {
    match kind {
        CallKind::Llm => sent.cloned().unwrap_or_else(Json::null),
        CallKind::Tool | CallKind::Local => Args::new(sent).json,
    }
}
