//! A rule's `then`.

use std::sync::Arc;
use std::time::Duration;

use super::{Compiled, choice, duration, must_be, positive_duration, scope, unsupported};
use crate::domain::approval::Quorum;
use crate::domain::guard::bundle::yaml::{Key, Spanned, fault};
use crate::domain::guard::bundle::{ApprovalConfig, Effect, RateLimit, TokenBudget, source};
use crate::domain::guard::history::Scope;
use crate::domain::json::Number;
use crate::domain::tool::Action;

pub fn effect(id: &str, hash: &Arc<str>, rule: &Spanned<source::Rule>) -> Compiled<Effect> {
    let then = &rule.value.then;
    refuse(&then.decision, "decision", "judge")?;
    unsupported(&then.judge, "judge")?;
    let decisions = [
        ("allow", None),
        ("deny", Some(Action::Block)),
        ("require_approval", Some(Action::Escalate)),
    ];
    let action = choice(&then.decision, "decision", &decisions)?;
    Ok(Effect {
        action: action.ok_or_else(|| fault(rule, "`then.decision` is required"))?,
        rule_id: id.into(),
        policy_hash: hash.clone(),
        reason: then.reason.as_deref().filter(|reason| !reason.is_empty()).map(Arc::from),
        approval: then.approval_config.as_ref().map(approval).transpose()?,
        rate_limit: then.rate_limit.0.as_ref().map(rate_limit).transpose()?,
        budget: then.budget.0.as_ref().map(budget).transpose()?,
    })
}

fn approval(config: &source::Approval) -> Compiled<ApprovalConfig> {
    let mut quorum = Quorum::default();
    if let Some(given) = &config.approvers.0 {
        quorum.approvers.clone_from(&given.value);
        quorum.check().map_err(|why| fault(given, why))?;
    }
    if let Some(given) = &config.approvals_needed.0 {
        quorum.approvals_needed = count(&config.approvals_needed, "approvals_needed")?;
        quorum.check().map_err(|why| fault(given, why))?;
    }
    Ok(ApprovalConfig {
        quorum,
        timeout: unless_zero(&config.timeout, "timeout")?,
        message: config.message.clone().filter(|message| !message.is_empty()),
    })
}

fn rate_limit(given: &Spanned<source::RateLimit>) -> Compiled<RateLimit> {
    let limit = &given.value;
    refuse(&limit.per_what, "per_what", "subject")?;
    // The buckets have no store of their own that could fail, so this is only checked.
    choice(&limit.on_limiter_error, "on_limiter_error", &[("allow", ()), ("deny", ())])?;
    let sharers = [
        ("execution", Some(Scope::Run)),
        ("session", Some(Scope::SessionOrRun)),
        ("agent", None),
        ("global", None),
    ];
    let max_calls = count(&limit.max_calls, "max_calls")?;
    let window = limit.window.read("window", |text| positive_duration(text))?;
    let (max_calls, window) = (max_calls.zip(window))
        .ok_or_else(|| fault(given, "`rate_limit` needs both `max_calls` and `window`"))?;
    let per = choice(&limit.per_what, "per_what", &sharers)?.unwrap_or(Some(Scope::Run));
    Ok(RateLimit { max_calls, window, per, max_wait: unless_zero(&limit.max_wait, "max_wait")? })
}

fn budget(given: &Spanned<source::Budget>) -> Compiled<TokenBudget> {
    let budget = &given.value;
    let actions = [("deny", Action::Block), ("require_approval", Action::Escalate)];
    Ok(TokenBudget {
        max_tokens: count(&budget.max_tokens, "max_tokens")?
            .ok_or_else(|| fault(given, "`budget` needs `max_tokens`"))?,
        on_exceed: choice(&budget.on_exceed, "on_exceed", &actions)?.unwrap_or(Action::Block),
        scope: scope(&budget.scope)?,
    })
}

fn refuse(key: &Key<String>, name: &str, value: &str) -> Compiled<()> {
    match key.0.as_ref().filter(|given| given.value == value) {
        Some(given) => Err(fault(given, format!("`{name}: {value}` is not supported"))),
        None => Ok(()),
    }
}

fn unless_zero(key: &Key<String>, name: &str) -> Compiled<Option<Duration>> {
    Ok(key.read(name, |text| duration(text))?.filter(|span| !span.is_zero()))
}

fn count(key: &Key<String>, name: &str) -> Compiled<Option<u64>> {
    key.read(name, |text| {
        let digits = text.replace('_', "");
        let number = Number::parse(&digits).filter(|n| n.is_integer() && !n.is_negative());
        let count = number.and_then(|number| u64::try_from(number.scaled(0)?).ok());
        count.filter(|&count| count > 0).ok_or_else(|| must_be("a whole number above zero", text))
    })
}
