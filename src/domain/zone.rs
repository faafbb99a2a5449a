//! Time zones, from the IANA database that `jiff` embeds.

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::time::Timestamp;

/// An IANA zone. It is stored as its name.
#[derive(Clone, Copy)]
pub struct Zone(&'static Entry);

struct Entry {
    name: &'static str,
    /// Parsed when first needed.
    rules: OnceLock<TimeZone>,
}

static UTC: Entry = Entry { name: "UTC", rules: OnceLock::new() };

impl Zone {
    pub const UTC: Self = Self(&UTC);

    /// The name may be in any case.
    pub fn named(name: &str) -> Option<Self> {
        static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
            let entry = |name: String| Entry { name: name.leak(), rules: OnceLock::new() };
            TimeZoneDatabase::bundled().available().map(|name| entry(name.to_string())).collect()
        });
        ALL.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub(super) fn rules(self) -> &'static TimeZone {
        self.0.rules.get_or_init(|| {
            TimeZoneDatabase::bundled().get(self.name()).expect("the database listed this name")
        })
    }

    pub fn local_time(self, at: Timestamp) -> NaiveDateTime {
        let instant = jiff::Timestamp::from_millisecond(at.millis().cast_signed());
        let offset = self.rules().to_offset(instant.unwrap_or(jiff::Timestamp::MAX));
        at.utc().naive_utc() + TimeDelta::seconds(offset.seconds().into())
    }

    /// Where the clocks skip midnight, a day opens as they do. `None` past the year 9999.
    pub fn start_of_day(self, day: NaiveDate) -> Option<Timestamp> {
        let date = jiff::civil::Date::new(day.year() as i16, day.month() as i8, day.day() as i8);
        let instant = self.rules().to_timestamp(date.ok()?.at(0, 0, 0, 0)).ok()?;
        Some(Timestamp::from_millis(instant.as_millisecond().try_into().unwrap_or(0)))
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| de::Error::custom(format!("`{name}` is no time zone")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        chrono::DateTime::parse_from_rfc3339(text).unwrap().into()
    }

    fn zone(name: &str) -> Zone {
        Zone::named(name).unwrap()
    }

    #[test]
    fn every_zone_has_rules_for_every_instant() {
        assert_eq!(zone("utc"), Zone::UTC);
        for zone in TimeZoneDatabase::bundled().available().map(|name| zone(name.as_str())) {
            for instant in [Timestamp::default(), Timestamp::MAX] {
                let offset = zone.local_time(instant) - instant.utc().naive_utc();
                assert!(offset.num_hours().abs() <= 14, "{zone}");
            }
        }
    }

    #[test]
    fn zones_that_changed_in_2026_follow_their_new_rules() {
        let noon = at("2027-01-02T12:00:00Z");
        assert_eq!(zone("America/Vancouver").local_time(noon).to_string(), "2027-01-02 05:00:00");
        assert_eq!(zone("Africa/Casablanca").local_time(noon).to_string(), "2027-01-02 12:00:00");
    }

    #[test]
    fn a_day_that_has_no_midnight_opens_when_the_clocks_change() {
        let opening = zone("America/Sao_Paulo").start_of_day("2018-11-04".parse().unwrap());
        assert_eq!(opening, Some(at("2018-11-04T01:00:00-02:00")));
    }
}
