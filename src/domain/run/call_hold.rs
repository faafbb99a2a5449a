//! Holding the worst case of one LLM call, with a lower output limit if that is what fits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::shared_caps::BudgetState;
use super::{Context, Decided, LiveRun, Reservation, Status, TurnSizing};
use crate::domain::Error;
use crate::domain::budget::{Cap, HaltReason, Spend};
use crate::domain::money::Money;
use crate::domain::output_limits::OutputLimits;
use crate::domain::prices::Tariff;
use crate::domain::step::Report;

/// OpenAI's Responses API refuses a lower limit.
const LEAST_OUTPUT: u64 = 16;
/// With less room than this, a call is sized by its likely input.
const SHORT_OUTPUT: u64 = 256;
/// A call that has room for this much does not wait for more.
const AMPLE_OUTPUT: u64 = 16_384;
/// What a call settles for when it can wait no longer.
const ADEQUATE_OUTPUT: u64 = 4_096;

/// An LLM call that is about to be made.
#[derive(Clone, Debug, Default)]
pub struct LlmCall {
    pub model: String,
    pub provider: Option<String>,
    pub service_tier: Option<String>,
    /// An upper bound.
    pub input_tokens: u64,
    /// Used in place of the bound when that leaves next to no room for output.
    pub likely_input_tokens: Option<u64>,
    /// The limit that the call already has, for each choice.
    pub max_output_tokens: Option<u64>,
    /// How many answers it asks for. 0 counts as 1.
    pub choices: u64,
    pub ttl: Option<Duration>,
    /// For a call that the server makes: the step to log if its end is never recorded.
    pub if_interrupted: Option<Box<Report>>,
    /// For a call that the gateway passes on. It takes the place of `max_output_tokens`.
    pub turn: Option<Box<TurnSizing>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallHold {
    pub reservation: Reservation,
    /// The limit that must be sent to the provider, if the call does not fit without it.
    pub max_output_tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HoldAnswer {
    Held(CallHold),
    /// Other holds are in the way, so it may fit later.
    Blocked {
        why: String,
    },
    /// It would not fit with nothing in flight, so the run has halted.
    TooLarge {
        why: String,
        reason: HaltReason,
    },
    /// A brake has just halted the run.
    Stopped(Status),
}

/// One call, at any output limit.
#[derive(Clone, Copy)]
struct Sizing<'a> {
    tariff: &'a Tariff,
    turn: Option<&'a TurnSizing>,
    input: u64,
    choices: u64,
    /// The most that it writes if we set no limit.
    wanted: u64,
    /// The highest limit that we may set.
    highest: u64,
}

/// A cap that a call does not fit under, and the place of its budget.
type Shortfall = (usize, Cap);

impl Sizing<'_> {
    fn worst_case(&self, limit: u64) -> Spend {
        let output = limit.saturating_mul(self.choices);
        if let Some(turn) = self.turn {
            return turn.worst_case(self.input, output);
        }
        let usd = self.tariff.worst_case(self.input, output);
        Spend { steps: 1, tokens: self.input.saturating_add(output), usd }
    }

    fn shortfall(&self, limit: u64, budgets: &[BudgetState]) -> Option<Shortfall> {
        let worst = self.worst_case(limit);
        budgets.iter().enumerate().find_map(|(place, state)| Some((place, state.passed_by(worst)?)))
    }

    /// The highest limit that fits, if that is `least` or more.
    fn fit(&self, least: u64, budgets: &[BudgetState]) -> Result<u64, Shortfall> {
        if self.shortfall(self.wanted, budgets).is_none() {
            return Ok(self.wanted);
        }
        let (mut low, mut high) = (least.min(self.highest), self.highest);
        self.shortfall(low, budgets).map_or(Ok(()), Err)?;
        while low < high {
            let middle = high - (high - low) / 2;
            match self.shortfall(middle, budgets) {
                None => low = middle,
                Some(_) => high = middle - 1,
            }
        }
        Ok(low)
    }
}

impl LiveRun {
    /// While `can_wait`, it asks for more room before it lets other holds lower its limit.
    pub fn hold_call(
        &self,
        call: &LlmCall,
        tariff: &Tariff,
        can_wait: bool,
        context: Context,
    ) -> Result<Decided<HoldAnswer>, Error> {
        if let Some(reason) = self.brake_on_hold(context)? {
            return Ok((self.halt(reason, context), HoldAnswer::Stopped(Status::Halted(reason))));
        }
        let budgets = Vec::from_iter(self.budgets(context));
        let sized = match &call.turn {
            Some(turn) => {
                let unpriced = turn.models.iter().zip(&turn.tariffs).find(|own| !own.1.is_known());
                if let Some((model, _)) = unpriced.filter(|_| self.caps_dollars(context)) {
                    return Err(Error::Unpriced(model.clone()));
                }
                size_turn(call, turn, tariff, (can_wait, self.has_call_in_flight()), &budgets)
            }
            None => size(call, tariff, can_wait, &budgets),
        };
        let (sizing, limit) = match sized {
            Ok(sized) => sized,
            Err(Misfit::Blocked((place, cap))) => {
                return Ok((Vec::new(), HoldAnswer::Blocked { why: budgets[place].describe(cap) }));
            }
            Err(Misfit::TooLarge((place, cap))) => {
                let (why, reason) = (budgets[place].describe(cap), cap.halt(budgets[place].scope));
                return Ok((self.halt(reason, context), HoldAnswer::TooLarge { why, reason }));
            }
        };
        let mut worst = sizing.worst_case(limit);
        // The dearest known rate guards a cap. With none to guard, it would only mislead.
        if !tariff.is_known() && !self.caps_dollars(context) {
            worst.usd = Money::default();
        }
        let (event, reservation) =
            self.hold(worst, call.ttl, call.if_interrupted.clone(), context)?;
        let max_output_tokens = (limit < sizing.wanted).then_some(limit);
        Ok((vec![event], HoldAnswer::Held(CallHold { reservation, max_output_tokens })))
    }
}

#[derive(Debug)]
enum Misfit {
    Blocked(Shortfall),
    TooLarge(Shortfall),
}

/// Gives the output limit that the call is held at.
fn size<'a>(
    call: &LlmCall,
    tariff: &'a Tariff,
    can_wait: bool,
    budgets: &[BudgetState],
) -> Result<(Sizing<'a>, u64), Misfit> {
    let OutputLimits { longest, accepted } = match call.max_output_tokens {
        Some(own) => OutputLimits { longest: own, accepted: own },
        None => OutputLimits::of(&call.model),
    };
    let (input, choices) = (call.input_tokens, call.choices.max(1));
    let mut sizing =
        Sizing { tariff, turn: None, input, choices, wanted: longest, highest: accepted };
    let idle = idle(budgets);
    if let Some(likely) = call.likely_input_tokens
        && sizing.fit(SHORT_OUTPUT, &idle).is_err()
    {
        sizing.input = likely;
    }
    let alone = sizing.fit(LEAST_OUTPUT, &idle).map_err(Misfit::TooLarge)?;
    // A call that is cut short anyway makes do with half, or one stale hold would block it for good.
    let fair = if alone < longest { (alone / 2).max(LEAST_OUTPUT) } else { longest };
    let enough = fair.min(if can_wait { AMPLE_OUTPUT } else { ADEQUATE_OUTPUT });
    Ok((sizing, sizing.fit(enough, budgets).map_err(Misfit::Blocked)?))
}

/// A turn waits for as long as that could bring it a higher limit.
fn size_turn<'a>(
    call: &LlmCall,
    turn: &'a TurnSizing,
    tariff: &'a Tariff,
    (can_wait, has_call_in_flight): (bool, bool),
    budgets: &[BudgetState],
) -> Result<(Sizing<'a>, u64), Misfit> {
    let TurnSizing { wanted, highest, least, .. } = *turn;
    let (input, choices) = (call.input_tokens, call.choices.max(1));
    let sizing = Sizing { tariff, turn: Some(turn), input, choices, wanted, highest };
    if sizing.shortfall(wanted, budgets).is_none() {
        return Ok((sizing, wanted));
    }
    let alone = sizing.fit(least, &idle(budgets)).map_err(|shortfall| {
        match can_wait && has_call_in_flight {
            // A halt would cut the run's other calls, which do fit.
            true => Misfit::Blocked(shortfall),
            false => Misfit::TooLarge(shortfall),
        }
    })?;
    if can_wait && let Some(shortfall) = sizing.shortfall(alone, budgets) {
        return Err(Misfit::Blocked(shortfall));
    }
    Ok((sizing, sizing.fit(least, budgets).map_err(Misfit::Blocked)?))
}

/// As they would be with nothing in flight.
fn idle(budgets: &[BudgetState]) -> Vec<BudgetState> {
    budgets.iter().map(|state| BudgetState { held: Spend::default(), ..*state }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::budget::Budget;

    #[test]
    fn a_call_gets_the_highest_limit_that_fits_and_that_its_model_accepts() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), [0; 4]);
        let micros = |count: u64| Money::from_units(u128::from(count) * 1_000_000);
        let tariff = Tariff::flat(micros(2_000_000), micros(8_000_000));
        for _ in 0..5_000 {
            let mut amount = |bits: u32| random.u64(..1u64 << bits) >> random.u32(..bits);
            let caps = Budget {
                steps: None,
                tokens: Some(amount(22)).filter(|cap| cap % 4 > 0),
                usd: Some(amount(25)).filter(|cap| cap % 4 > 0).map(micros),
            };
            let held = Spend { steps: 0, tokens: amount(14), usd: micros(amount(16)) };
            let state = BudgetState {
                scope: None,
                halts_ancestor: false,
                caps,
                spent: Spend::default(),
                held,
            };
            let call = LlmCall {
                model: ["gpt-4o", "gpt-5", "house-7b"][amount(20) as usize % 3].into(),
                input_tokens: amount(12),
                max_output_tokens: Some(amount(17)).filter(|limit| limit % 2 == 1),
                choices: 1 + amount(2),
                ..LlmCall::default()
            };
            let fits = |limit: u64, held: Spend| {
                let (input, output) = (call.input_tokens, limit * call.choices);
                let usd = micros(2 * input + 8 * output);
                caps.passed_by(held.plus(Spend { steps: 1, tokens: input + output, usd })).is_none()
            };
            let model = OutputLimits::of(&call.model);
            let [wanted, highest] =
                [model.longest, model.accepted].map(|own| call.max_output_tokens.unwrap_or(own));
            let least = LEAST_OUTPUT.min(wanted);
            let (outcome, is_right) = match size(&call, &tariff, false, &[state]) {
                Ok((_, limit)) if limit == wanted => (0, fits(limit, held)),
                Ok((_, limit)) => {
                    let is_highest = !fits(if limit < highest { limit + 1 } else { wanted }, held);
                    (1, fits(limit, held) && is_highest && (least..=highest).contains(&limit))
                }
                Err(Misfit::Blocked(_)) => {
                    (2, fits(least, Spend::default()) && !fits(wanted.min(ADEQUATE_OUTPUT), held))
                }
                Err(Misfit::TooLarge(_)) => (3, !fits(least, Spend::default())),
            };
            assert!(is_right, "outcome {outcome} of {call:?} under {state:?}");
            seen[outcome] += 1;
        }
        assert!(seen.iter().all(|count| *count > 100), "{seen:?}");
    }
}
