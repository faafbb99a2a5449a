//! Putting one call to the tool policies that apply to it.

use super::args::Args;
use super::compiled::CompiledTool;
use super::enforcement::{Enforcement, Escalations};
use super::fact::Found;
use super::guidance::{Explanation, invalid_args, unusable_tool};
use super::history::Past;
use super::names::Match;
use super::policy::CompiledPolicy;
use super::predicates::Content;
use super::quotas::Quota;
use super::variables::Variables;
use super::{Assessment, CallKind, Proposal, RuleSet, Stage, ToolCall, Violation};
use crate::domain::expression::Input;
use crate::domain::json::Node;
use crate::domain::sensitive::mask;
use crate::domain::tool::Action;

/// One call on its way through the policies. Violations and quotas gather in `assessment`.
pub(super) struct Checks<'a> {
    pub rules: &'a RuleSet,
    pub proposal: Proposal<'a>,
    pub past: &'a Past<'a>,
    pub assessment: &'a mut Assessment,
}

impl RuleSet {
    /// If the call holds blocked content: that violation, and the call without the content.
    pub(super) fn find_content(
        &self,
        call: &ToolCall,
        escalations: &mut Escalations,
    ) -> Option<(Violation, ToolCall)> {
        let (name, sent) = (&call.tool_name, Args::new(call.args.as_ref()).json);
        let (args, mut kinds, mut violation) = (Content::new(Some(&sent)), Vec::new(), None);
        let policies = self.tools.policies_for(name).flatten();
        for rule in policies.flat_map(|policy| &policy.content) {
            if let Err(explanation) = rule.check(&sent, &args) {
                explanation
                    .violation(name, escalations.note(&rule.enforcement))
                    .raise(&mut violation);
                kinds.extend(&rule.kinds);
            }
        }
        Some((violation?, ToolCall { args: Some(mask(&kinds, &sent)), ..call.clone() }))
    }
}

impl<'a> Checks<'a> {
    pub fn run(mut self, args: &Args, variables: &mut Variables) {
        if let Err(violation) = self.check(args, variables) {
            violation.raise(&mut self.assessment.violation);
        }
    }

    fn name(&self) -> &'a str {
        &self.proposal.call.tool_name
    }

    fn violated(&mut self, enforcement: &Enforcement, explanation: Explanation) {
        let action = self.assessment.escalations.note(enforcement);
        explanation.violation(self.name(), action).raise(&mut self.assessment.violation);
    }

    /// The error is what stands in the way of asking the rules.
    fn check(&mut self, args: &Args, variables: &mut Variables) -> Result<(), Violation> {
        let (name, tools) = (self.name(), &*self.rules.tools);
        let (found, is_borrowed) = tools.find(name);
        let own = match found {
            Match::Tool(position) => Some(self.registered(tools.compiled(position))?),
            Match::NearMiss(position) => {
                let explanation = Explanation::near_miss(name, &tools.tools()[position].name);
                return Err(explanation.violation(name, Action::Block));
            }
            Match::Unknown => None,
        };
        // An execution's local step is no tool, so it need not be registered.
        let is_tool = self.proposal.kind == CallKind::Tool;
        if let Some(action) =
            self.rules.unknown_tools.filter(|_| is_tool && (own.is_none() || is_borrowed))
        {
            let violation = Explanation::unknown_tool(name).violation(name, action);
            violation.raise(&mut self.assessment.violation);
            if action == Action::Block {
                return Ok(());
            }
        }
        let shared = tools.shared_policies_for(name, own).filter(|_| is_tool || own.is_some());
        let shared = shared.collect::<Result<Vec<_>, _>>();
        let shared = shared.map_err(|invalid| unusable_tool(name, &invalid.message))?;
        let policies = || own.map(|tool| &tool.policy).into_iter().chain(shared.iter().copied());
        for policy in policies() {
            self.assessment.reads_clock |= policy.reads_clock;
            self.assessment.reads_args |= policy.reads_args;
            if self.proposal.stage != Stage::Proposed {
                self.assessment.escalations.skipped.extend_from_slice(&policy.judged_once);
            }
            let safe_result = &mut self.assessment.safe_result;
            *safe_result = safe_result.take().or_else(|| policy.safe_result.clone());
        }

        // Arguments with two readings are blocked for any tool: the trace or an approver would see
        // one, and the tool perhaps the other.
        let document = if own.is_some() { args.read_object() } else { args.read() };
        let document = document.map_err(|error| invalid_args(name, vec![error]))?;
        let root = document.root();
        // Even a call that fails has its quotas, so that replay knows what it took when it passed.
        policies().for_each(|policy| self.add_quotas(policy, root));
        if self.proposal.stage == Stage::Proposed {
            let usual =
                own.map(|tool| &tool.policy.on_repeat).or(is_tool.then_some(&Enforcement::Block));
            let limits =
                policies().filter_map(|policy| Some((policy.max_repeats?, &policy.on_repeat)));
            let mut limits = limits.peekable();
            let usual = self.rules.max_repeats.zip(usual).filter(|_| limits.peek().is_none());
            for (most, enforcement) in limits.chain(usual) {
                let tool = own.map_or(name, |tool| &tool.name);
                self.assessment.quotas.push(Quota::of_repeats(
                    tool,
                    root,
                    most,
                    enforcement.clone(),
                ));
                self.assessment.reads_args = true;
            }
        }
        if let Some(tool) = own {
            self.assessment.validated = true;
            tool.schema
                .validate_document(&document)
                .map_err(|errors| invalid_args(name, errors))?;
        }
        policies().for_each(|policy| self.check_values(policy, root));
        self.check_conditions(policies, &Content::of(root), variables);
        Ok(())
    }

    fn registered(
        &mut self,
        compiled: Result<&'a CompiledTool, &str>,
    ) -> Result<&'a CompiledTool, Violation> {
        self.assessment.registered = true;
        let tool = compiled.map_err(|problem| unusable_tool(self.name(), problem))?;
        self.assessment.requires_approval = tool.requires_approval;
        let escalations = &mut self.assessment.escalations;
        if !tool.escalation.quorum.is_any_one() {
            escalations.of_tool = Some(tool.escalation.clone());
            escalations.broken.extend(tool.requires_approval.then(|| tool.escalation.clone()));
        }
        Ok(tool)
    }

    fn add_quotas(&mut self, policy: &CompiledPolicy, args: Node) {
        let (rules, Proposal { stage, proposed_at, run, .. }) = (self.rules, self.proposal);
        let subject = run.and_then(|(run, _)| run.shares().subject.as_deref());
        let buckets = || rules.calendar.buckets(proposed_at);
        let rates = policy.quotas.of_rates(subject, buckets).filter(|_| stage == Stage::Proposed);
        let totals =
            policy.quotas.of_totals(args, subject, buckets).filter(|_| stage != Stage::Approved);
        for quota in rates.chain(totals) {
            match quota {
                Ok(quota) => self.assessment.quotas.push(quota),
                Err((enforcement, explanation)) => self.violated(&enforcement, explanation),
            }
        }
    }

    fn check_values(&mut self, policy: &CompiledPolicy, args: Node) {
        let zone = self.rules.calendar.zone;
        for (enforcement, why) in policy.values.violations(args, self.proposal, zone) {
            self.violated(enforcement, why);
            if enforcement.action() == Action::Block {
                break;
            }
        }
        for rule in &policy.prerequisites {
            let query = rule.clause.query(&Content::of(args), false);
            self.assessment.prerequisites.push((rule.clone(), query.expect("they have been read")));
        }
        let labels = self.proposal.run.map(|(_, labels)| labels);
        for rule in &policy.seen_in {
            if let Err(explanation) = rule.check(args, labels, self.past) {
                self.violated(&rule.enforcement, explanation);
            }
        }
    }

    fn check_conditions<'p, Policies: Iterator<Item = &'p CompiledPolicy>>(
        &mut self,
        policies: impl Fn() -> Policies,
        args: &Content,
        variables: &mut Variables,
    ) {
        let mut facts = Vec::new();
        for (owner, policy) in policies().enumerate() {
            for fact in &policy.facts {
                match fact.look_up(args, self.past) {
                    Found::Missing(explanation) => {
                        let violation = fact.violation(self.name(), explanation);
                        return violation.raise(&mut self.assessment.violation);
                    }
                    found => facts.push((owner, &*fact.name, found)),
                }
            }
        }
        for (reader, policy) in policies().enumerate() {
            // Of two facts with one name, a policy sees its own.
            let fact = |name: &str| {
                let named = facts.iter().filter(|(_, own, _)| *own == name);
                let found = named.min_by_key(|(owner, ..)| *owner != reader);
                found.map_or(Input::Unknown("this tool has no such fact"), |own| own.2.input())
            };
            for rule in &policy.required {
                if !self.could_matter(&rule.enforcement) {
                    continue;
                }
                self.assessment.reads_spend |= rule.formula.reads_spend();
                if let Err(failure) = variables.check(&rule.formula, args, fact) {
                    self.assessment.reads_context |= rule.formula.reads_context();
                    self.assessment.escalations.note(&rule.enforcement);
                    rule.violation(self.name(), failure).raise(&mut self.assessment.violation);
                }
            }
        }
    }

    /// Whether breaking one more rule would change the decision, or who must agree.
    fn could_matter(&self, enforcement: &Enforcement) -> bool {
        match (self.assessment.violation.as_ref().map(|own| own.action), enforcement) {
            (Some(Action::Block), _) => false,
            (Some(Action::Escalate), Enforcement::Escalate(own)) => {
                !own.quorum.is_any_one() || self.assessment.escalations.of_tool.is_some()
            }
            _ => true,
        }
    }
}
