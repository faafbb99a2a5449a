//! All of an agent's rules, compiled.

use std::sync::Arc;

use super::args::Args;
use super::bundle::Bundle;
use super::checks::Checks;
use super::enforcement::Escalations;
use super::history::{Membership, Past, Scope};
use super::predicates::{Content, Target};
use super::recording::Recorders;
use super::variables::Variables;
use super::{Assessment, CallKind, Proposal, Stage, Toolbox};
use crate::domain::agent::{AgentConfig, Settings};
use crate::domain::counter::Calendar;
use crate::domain::json::{Json, QUICK_BYTES};
use crate::domain::tool::Action;
use crate::domain::tool_patch::patch;

#[derive(Clone, Debug)]
pub struct RuleSet {
    /// The agent's name, which rules can read.
    pub agent: String,
    pub(super) tools: Arc<Toolbox>,
    pub(super) bundle: Option<Arc<Bundle>>,
    /// None if they pass.
    pub(super) unknown_tools: Option<Action>,
    /// For tools that set none of their own.
    pub(super) max_repeats: Option<u64>,
    pub calendar: Calendar,
    pub(super) recorders: Arc<Recorders>,
    blocks_content: bool,
    /// Whether any rule reads the context as a whole, or the goal.
    reads_more_than_args: bool,
}

/// The rules that an agent enforces, and those that it only tries on live traffic.
#[derive(Debug)]
pub struct Rules {
    pub enforced: RuleSet,
    pub shadow: Option<RuleSet>,
}

impl Rules {
    /// For a stored config, whose tools are compiled as `tools`.
    pub fn compile(config: &AgentConfig, tools: Arc<Toolbox>, calendar: Calendar) -> Self {
        let settings = &config.agent.settings;
        let enforced = RuleSet::compile(settings, tools, calendar);
        let Settings { shadow, shadow_policies, shadow_bundle, .. } = settings;
        let tools = (shadow.is_some() || shadow_policies.is_some()).then(|| {
            // A patch whose tool has since been removed has nothing left to try.
            let (tools, _) =
                patch(&config.tools, shadow.as_ref().map_or(&[], |own| &own.patches), "");
            Toolbox::reopen(tools, shadow_policies.as_ref().unwrap_or(&settings.policies).clone())
        });
        let shadow = (tools.is_some() || shadow_bundle.is_some()).then(|| {
            let bundle = shadow_bundle.as_ref().map(|text| Arc::new(Bundle::reopen(text)));
            let tools = tools.map_or_else(|| enforced.tools.clone(), Arc::new);
            enforced.with(tools, bundle.or_else(|| enforced.bundle.clone()))
        });
        Self { enforced, shadow }
    }

    /// Whether two versions of an agent compile to the same rules.
    pub fn are_same(a: &AgentConfig, b: &AgentConfig) -> bool {
        fn read(own: &Settings) -> impl PartialEq {
            let shadows = (&own.shadow, &own.shadow_policies, &own.shadow_bundle);
            let limits = (own.unknown_tools, own.max_repeats, own.timezone);
            (&own.name, &own.policies, &own.bundle, shadows, limits)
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

    /// By [`Scope::KEPT`]: whether judging such a call needs that history.
    pub fn histories_read(&self, kind: CallKind, name: &str, member: Membership) -> [bool; 3] {
        let mut read = [false; 3];
        for rules in self.sets().filter(|rules| !rules.recorders.scopes.is_empty()) {
            rules.scopes_read(kind, name).for_each(|own| read[own.resolve(member) as usize] = true);
        }
        read
    }

    pub fn assess(&self, proposal: Proposal, [past, in_shadow]: &[Past; 2]) -> Assessment {
        let mut assessment = self.enforced.assess(proposal, past);
        if let Some(shadow) = self.shadow.as_ref().filter(|_| proposal.stage == Stage::Proposed) {
            let shadow = assessment.shadow.insert(Box::new(shadow.assess(proposal, in_shadow)));
            assessment.needs_more_work |= shadow.needs_more_work;
            assessment.counts_in_history |= shadow.counts_in_history;
        }
        assessment
    }
}

impl RuleSet {
    /// A bundle that no longer compiles denies every call.
    pub fn compile(settings: &Settings, tools: Arc<Toolbox>, calendar: Calendar) -> Self {
        let bare = Self {
            agent: settings.name.clone(),
            tools: tools.clone(),
            bundle: None,
            unknown_tools: settings.unknown_tools,
            max_repeats: settings.max_repeats,
            calendar,
            recorders: Arc::default(),
            blocks_content: false,
            reads_more_than_args: false,
        };
        bare.with(tools, settings.bundle.as_ref().map(|text| Arc::new(Bundle::reopen(text))))
    }

    /// The same settings, with other tools and another bundle.
    pub fn with(&self, tools: Arc<Toolbox>, bundle: Option<Arc<Bundle>>) -> Self {
        let reads_more = tools.all_policies().any(|own| own.required.len() + own.seen_in.len() > 0);
        let blocks_content = tools.all_policies().any(|policy| !policy.content.is_empty());
        Self {
            recorders: Arc::new(Recorders::of(&tools, bundle.as_deref())),
            reads_more_than_args: reads_more
                || bundle.as_ref().is_some_and(|own| own.has_conditions()),
            blocks_content,
            tools,
            bundle,
            ..self.clone()
        }
    }

    pub fn tools(&self) -> &Arc<Toolbox> {
        &self.tools
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        self.bundle.as_deref()
    }

    /// Whether assessing might hold a thread for more than a moment.
    pub fn is_slow(&self, Proposal { call, kind, schemas, run, .. }: Proposal) -> bool {
        let (name, bytes) = (&call.tool_name, call.args.as_ref().map_or("{}", Json::text).len());
        let others = || {
            let goal = run.and_then(|(_, labels)| labels.goal.as_ref()).map_or(0, String::len);
            goal + call.context.as_ref().map_or(0, |context| context.text().len())
        };
        (kind != CallKind::Llm && self.tools.is_slow(name, bytes))
            || schemas.is_some_and(|schemas| schemas.is_slow(name, bytes))
            || self.bundle.as_ref().is_some_and(|bundle| bundle.is_slow(bytes))
            || (self.reads_more_than_args && others() > QUICK_BYTES)
    }

    /// Whether any rule may read what the run has spent.
    pub fn reads_spend(&self) -> bool {
        self.bundle.is_some() || self.reads_more_than_args
    }

    /// Whether any rule looks beyond the run.
    pub fn spans_runs(&self) -> bool {
        self.recorders.scopes.iter().any(|scope| *scope != Scope::Run)
    }

    /// Whether a later call could be judged by this tool's having been called at all.
    pub fn heeds_calls_of(&self, tool: &str) -> bool {
        self.counts_start(self.target(CallKind::Tool, tool))
    }

    /// Whether such a call's decision depends on no other, and changes none.
    pub fn judges_alone(&self, kind: CallKind, name: &str) -> bool {
        self.max_repeats.is_none()
            && self.bundle.as_ref().is_none_or(|bundle| !bundle.depends_on_past())
            && self.tools.policies_for(name).flatten().all(|policy| !policy.depends_on_past())
            && !self.counts_start(self.target(kind, name))
    }

    fn scopes_read<'a>(&'a self, kind: CallKind, name: &'a str) -> impl Iterator<Item = Scope> {
        let of_tools = self.tools.policies_for(name).flatten().flat_map(|policy| policy.scopes());
        let target = self.bundle.as_ref().map(|_| self.target(kind, name));
        let of_bundle = self.bundle.iter().flat_map(move |bundle| bundle.scopes(target));
        of_tools.filter(move |_| kind != CallKind::Llm).chain(of_bundle)
    }

    /// All that the rules say of a call before it is weighed.
    pub fn assess(&self, proposal: Proposal, past: &Past) -> Assessment {
        let may_hold_content = self.blocks_content && proposal.kind != CallKind::Llm;
        let mut escalations = Escalations::default();
        let found =
            may_hold_content.then(|| self.find_content(proposal.call, &mut escalations)).flatten();
        let Some((violation, masked)) = found else { return self.assess_as_sent(proposal, past) };
        // The other rules see it masked too, so that none of them can repeat or store the content.
        let mut assessment = self.assess_as_sent(Proposal { call: &masked, ..proposal }, past);
        let stricter = assessment.violation.take().filter(|other| other.action < violation.action);
        assessment.violation = stricter.or(Some(violation));
        assessment.escalations.broken.append(&mut escalations.broken);
        assessment.is_masked = true;
        assessment
    }

    fn assess_as_sent(&self, proposal: Proposal, past: &Past) -> Assessment {
        let Proposal { call, kind, stage, .. } = proposal;
        let variables = &mut Variables::new(proposal, &self.agent, self.calendar.zone);
        let mut assessment;
        if kind == CallKind::Llm {
            assessment = Assessment::new(arguments(kind, call.args.as_ref()), stage);
        } else {
            // Calling a tool "local" does not get it past its own rules.
            let args = Args::new(call.args.as_ref());
            assessment = Assessment::new(args.json.clone(), stage);
            Checks { rules: self, proposal, past, assessment: &mut assessment }
                .run(&args, variables);
            if let Some(checked) =
                proposal.schemas.and_then(|own| own.check(&call.tool_name, &args.json))
            {
                assessment.add_run_schema(checked);
            }
        }
        if self.bundle.is_some() || !self.recorders.scopes.is_empty() {
            let target = self.target(kind, &call.tool_name);
            assessment.counts_in_history = self.counts_start(target);
            if let Some(bundle) = &self.bundle {
                let args = Content::new(Some(&assessment.args));
                let candidates = bundle.candidates(&self.agent, target, &args, past, variables);
                assessment.reads_args |= args.was_read();
                assessment.reads_clock |= bundle.has_conditions();
                assessment.candidates = Some(candidates);
            }
        }
        assessment.needs_more_work = variables.ran_out && proposal.work < Proposal::MOST_WORK;
        assessment
    }

    pub(super) fn target<'a>(&'a self, kind: CallKind, name: &'a str) -> Target<'a> {
        let registered = (kind != CallKind::Llm).then(|| self.tools.registered_name(name));
        Target { kind, name, registered: registered.flatten() }
    }
}

/// As the rules read them.
pub(super) fn arguments(kind: CallKind, sent: Option<&Json>) -> Json {
    match kind {
        CallKind::Llm => sent.cloned().unwrap_or_else(Json::null),
        CallKind::Tool | CallKind::Local => Args::new(sent).json,
    }
}
