//! The `active_hours` rule.

use chrono::{Datelike, Timelike};

use super::Rule;
use super::guidance::Explanation;
use crate::domain::time::{Timestamp, clock_time};
use crate::domain::tool::ActiveHours;
use crate::domain::zone::Zone;

const DAY: u16 = 24 * 60;
const DAY_NAMES: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

#[derive(Debug)]
pub struct Window {
    start: u16,
    end: u16,
    opens_on: [bool; 7],
}

impl Window {
    pub fn compile(&ActiveHours { start, end, ref days }: &ActiveHours) -> Result<Self, String> {
        if start >= DAY || end > DAY {
            return Err("must start from 00:00 to 23:59 and end from 00:00 to 24:00".to_owned());
        }
        if start == end {
            return Err("starts when it ends; for the whole day use 00:00 to 24:00".to_owned());
        }
        if days.as_ref().is_some_and(|days| days.is_empty() || days.iter().any(|&day| day > 6)) {
            let cure = "must list days from 0 (Sunday) to 6, or leave \"days\" out for every day";
            return Err(cure.to_owned());
        }
        let listed = |day| days.as_ref().is_none_or(|days| days.contains(&(day as u8)));
        Ok(Self { start, end, opens_on: std::array::from_fn(listed) })
    }

    pub fn check(&self, at: Timestamp, timezone: Zone) -> Result<(), Explanation> {
        let now = timezone.local_time(at);
        let minute = (now.hour() * 60 + now.minute()) as u16;
        let today = now.weekday().num_days_from_sunday() as usize;
        let open = if self.start < self.end {
            self.opens_on[today] && (self.start..self.end).contains(&minute)
        } else {
            (self.opens_on[today] && minute >= self.start)
                || (self.opens_on[(today + 6) % 7] && minute < self.end)
        };
        if open {
            return Ok(());
        }
        let mut hours = format!("{} to {}", clock_time(self.start), clock_time(self.end));
        if self.opens_on.contains(&false) {
            let days = (0..7).filter(|&day| self.opens_on[day]).map(|day| DAY_NAMES[day]);
            hours = format!("{hours} on {}", days.collect::<Vec<_>>().join(", "));
        }
        let now = format!("{} {} in {timezone}", DAY_NAMES[today], clock_time(minute));
        Err(Explanation {
            rule: Rule::ActiveHours,
            reason: format!("it is {now}, outside the active hours of {hours}"),
            advice: "Do not retry now. Tell the user when it will be available.".to_owned(),
        })
    }
}
