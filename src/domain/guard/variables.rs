//! Giving an expression its variables: the call, its run, the time and facts.

use std::fmt::Write;
use std::sync::LazyLock;

use serde_json::Value;

use super::Proposal;
use super::history::Truth;
use super::predicates::Content;
use crate::domain::condition::Regexes;
use crate::domain::expression::{Expression, Input, InvalidExpression, Work};
use crate::domain::json::{IndexedJson, Json};
use crate::domain::redact::{EarlierRead, Part, stand_in};
use crate::domain::run::{Labels, Run};
use crate::domain::spelling::suggest;
use crate::domain::zone::Zone;

pub const BUILT_IN: [&str; 4] = ["args", "context", "run", "now"];
const ARGS: usize = 0;
const CONTEXT: usize = 1;
const RUN: usize = 2;
const RUN_FIELDS: [&str; 8] =
    ["agent", "goal", "subject", "session", "external_id", "steps", "tokens", "usd"];

/// An expression, and which of its variables it reads.
#[derive(Debug)]
pub struct Formula {
    expression: Expression,
    /// Each fact that it reads, with its position among the variables.
    facts: Vec<(usize, String)>,
    /// The fields of `run` that it reads.
    run_fields: Vec<&'static str>,
}

/// What the expressions about one call share.
pub struct Variables<'a> {
    proposal: Proposal<'a>,
    agent: &'a str,
    zone: Zone,
    context: Content<'a>,
    work: Work,
    /// Whether an expression was cut short, so that more work might change the decision.
    pub ran_out: bool,
}

/// Why an expression does not hold.
pub struct Failure {
    /// What was lacking, unless it is simply false.
    pub doubt: Option<String>,
    /// The operands that decided it, each with its value.
    pub compared: Vec<(String, String)>,
}

impl Formula {
    pub fn compile(text: &str, facts: &[&str], regexes: &mut Regexes) -> Result<Self, String> {
        let variables = Vec::from_iter(BUILT_IN.iter().chain(facts).copied());
        let expression = Expression::compile(text, &variables, regexes)
            .map_err(|invalid: InvalidExpression| invalid.to_string())?;
        let mut run_fields = Vec::new();
        for path in expression.paths(RUN) {
            match path.first().map(|name| (name, RUN_FIELDS.iter().find(|own| *own == name))) {
                Some((_, Some(field))) => run_fields.push(*field),
                Some((name, None)) if name != "*" => {
                    let known = || format!("it has {}", RUN_FIELDS.join(", "));
                    let near = suggest(name, &RUN_FIELDS).unwrap_or_else(known);
                    let before = text.split(&format!("run.{name}")).next().unwrap_or_default();
                    let column = before.lines().last().unwrap_or_default().chars().count() + 1;
                    return Err(format!("`run` has no `{name}` at column {column}; {near}"));
                }
                _ => run_fields.extend(RUN_FIELDS),
            }
        }
        run_fields.sort_unstable();
        run_fields.dedup();
        let named = variables.iter().enumerate().skip(BUILT_IN.len());
        let facts = named.filter(|(at, _)| expression.uses(*at));
        let facts = facts.map(|(at, name)| (at, (*name).to_owned())).collect();
        Ok(Self { expression, facts, run_fields })
    }

    pub fn facts(&self) -> impl Iterator<Item = &str> {
        self.facts.iter().map(|(_, name)| &**name)
    }

    /// The paths into its facts.
    pub fn earlier_reads(&self) -> impl Iterator<Item = EarlierRead<'_>> {
        self.facts.iter().flat_map(move |(at, name)| {
            let read =
                move |path| EarlierRead { fact: Some(name.as_str()), part: Part::Result, path };
            self.expression.paths(*at).into_iter().map(read)
        })
    }

    /// The paths into the arguments that it reads.
    pub fn fields(&self) -> Vec<Vec<String>> {
        self.expression.paths(ARGS)
    }

    pub fn reads_args(&self) -> bool {
        self.expression.uses(ARGS)
    }

    pub fn reads_context(&self) -> bool {
        self.expression.uses(CONTEXT)
    }

    pub fn reads_spend(&self) -> bool {
        self.run_fields.iter().any(|field| matches!(*field, "steps" | "tokens" | "usd"))
    }
}

impl<'a> Variables<'a> {
    pub fn new(proposal: Proposal<'a>, agent: &'a str, zone: Zone) -> Self {
        let context = Content::new(proposal.call.context.as_ref());
        Self { proposal, agent, zone, context, work: Work::new(proposal.work), ran_out: false }
    }

    /// `fact` gives the value of a fact that the formula reads.
    pub fn check<'f>(
        &mut self,
        formula: &Formula,
        args: &Content,
        fact: impl Fn(&str) -> Input<'f>,
    ) -> Result<(), Failure> {
        self.evaluate(formula, args, fact, true)
    }

    /// The same, with no explanation.
    pub fn holds<'f>(
        &mut self,
        formula: &Formula,
        args: &Content,
        fact: impl Fn(&str) -> Input<'f>,
    ) -> Truth {
        match self.evaluate(formula, args, fact, false) {
            Ok(()) => Truth::Yes,
            Err(Failure { doubt: None, .. }) => Truth::No,
            Err(Failure { doubt: Some(_), .. }) => Truth::Unknown,
        }
    }

    fn evaluate<'f>(
        &mut self,
        formula: &Formula,
        args: &Content,
        fact: impl Fn(&str) -> Input<'f>,
        explains: bool,
    ) -> Result<(), Failure> {
        static EMPTY: LazyLock<IndexedJson> =
            LazyLock::new(|| IndexedJson::read(Json::empty_object()).expect("it is plain"));
        let run = self.proposal.run.filter(|_| !formula.run_fields.is_empty());
        let run =
            run.map(|(run, labels)| describe_run(self.agent, run, labels, &formula.run_fields));
        let count = formula.facts.last().map_or(BUILT_IN.len(), |(at, _)| at + 1);
        let mut inputs = vec![Input::Null; count];
        if formula.reads_args() {
            inputs[ARGS] = match args.root() {
                Ok(root) => root.map_or(Input::Null, Input::Node),
                Err(_) => Input::Unknown("`args` has no one reading"),
            };
        }
        if formula.reads_context() {
            inputs[CONTEXT] = match self.context.root() {
                Ok(root) => root.map_or(Input::Indexed(&EMPTY), Input::Node),
                Err(_) => Input::Unknown("`context` has no one reading"),
            };
        }
        inputs[RUN] = run.as_ref().map_or(Input::Unknown("there is no `run`"), Input::Indexed);
        inputs[RUN + 1] = Input::Time(self.proposal.now);
        formula.facts.iter().for_each(|(at, name)| inputs[*at] = fact(name));

        let doubt = match formula.expression.evaluate(&inputs, self.zone, &mut self.work) {
            Ok(true) => return Ok(()),
            Ok(false) => None,
            Err(doubt) => Some(doubt),
        };
        self.ran_out |= doubt.as_ref().is_some_and(|doubt| doubt.is_out_of_work());
        // With work of its own, so that explaining one rule cannot fail the next.
        let compared =
            || formula.expression.compared(&inputs, self.zone, &mut Work::new(self.proposal.work));
        let compared = (explains && !self.ran_out).then(compared).unwrap_or_default();
        Err(Failure { doubt: doubt.map(|doubt| doubt.to_string()), compared })
    }
}

fn describe_run(agent: &str, run: &Run, labels: &Labels, fields: &[&str]) -> IndexedJson {
    let mut text = String::new();
    for field in fields {
        let value = match *field {
            "agent" => Value::from(agent).to_string(),
            "goal" if labels.hidden_goal().is_some() => stand_in::UNKNOWN.into(),
            "goal" => Value::from(labels.goal.as_deref()).to_string(),
            "subject" => Value::from(run.shares().subject.as_deref()).to_string(),
            "session" => Value::from(run.session()).to_string(),
            "external_id" => Value::from(labels.external_id.as_deref()).to_string(),
            "steps" => run.spent.steps.to_string(),
            "tokens" => run.spent.tokens.to_string(),
            _ => run.spent.usd.to_string(),
        };
        let _ = write!(text, ",\"{field}\":{value}");
    }
    let json = Json::parse(&format!("{{{}}}", &text[1..])).expect("it was written as JSON");
    IndexedJson::read(json).expect("it is flat, and its keys differ")
}
