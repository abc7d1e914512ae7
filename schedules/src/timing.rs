//! When a job is due. Plain functions of the stored job and the time.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use itertools::Itertools;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const FIELDS: [&str; 5] = [
    "a minute (0-59)",
    "an hour (0-23)",
    "a day (1-31)",
    "a month (1-12, or jan-dec)",
    "a weekday (0-7, or sun-sat)",
];
/// A job that is settled this far ahead was settled by a wrong clock.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    #[serde(flatten)]
    rule: Rule,
    /// An IANA name; `None` where the system's zone has none.
    zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Rule {
    Cron { cron: String },
    Every { every_seconds: i64, from: Timestamp },
}

impl Timing {
    pub fn cron(line: &str, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let cron = line.split_whitespace().join(" ");
        let timing = Self::new(Rule::Cron { cron }, zone)?;
        match timing.next_after(now)? {
            Some(_) => Ok(timing),
            None => Err(Error::Cron { line: line.into(), cause: "no date fits it".into() }),
        }
    }

    pub fn every(period: Duration, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let every_seconds = i64::try_from(period.as_secs()).unwrap_or(i64::MAX).max(1);
        Self::new(Rule::Every { every_seconds, from: now }, zone)
    }

    /// The system's zone is kept by name, since cron does not pass `TZ` on.
    fn new(rule: Rule, zone: Option<&str>) -> Result<Self> {
        let zone = Self::find(zone)?.iana_name().map(String::from);
        Ok(Self { rule, zone })
    }

    fn find(zone: Option<&str>) -> Result<TimeZone> {
        let Some(name) = zone else { return Ok(TimeZone::system()) };
        let found = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        found.ok_or_else(|| Error::Zone(name.into()))
    }

    /// The zone to show its times in.
    pub fn zone(&self) -> TimeZone {
        Self::find(self.zone.as_deref()).unwrap_or(TimeZone::UTC)
    }

    /// The first due time after `time`.
    pub(super) fn next_after(&self, time: Timestamp) -> Result<Option<Timestamp>> {
        match &self.rule {
            Rule::Every { every_seconds, from } => {
                let passed = time.duration_since(*from).as_secs().max(0) / every_seconds;
                let wait = SignedDuration::from_secs((passed + 1).saturating_mul(*every_seconds));
                Ok(from.checked_add(wait).ok())
            }
            Rule::Cron { cron } => {
                let (pattern, zone) = (parse(cron)?, Self::find(self.zone.as_deref())?);
                let Ok(time) = Timestamp::from_second(time.as_second()) else { return Ok(None) };
                let is_hourly =
                    cron.split(' ').nth(1) == Some("*") || cron.eq_ignore_ascii_case("@hourly");
                Ok(if is_hourly {
                    // Every hour that passes counts, also one that the clock shows twice.
                    let next = pattern.find_next_occurrence(&time.to_zoned_datetime(zone), false);
                    next.ok().map(|next| next.timestamp())
                } else {
                    by_the_clock(&pattern, &zone, time)
                })
            }
        }
    }
}

fn parse(line: &str) -> Result<Cron> {
    let wrong = |cause| Error::Cron { line: line.into(), cause };
    let fields = line.split_whitespace().count();
    if fields != 5 && !line.starts_with('@') {
        return Err(wrong(format!("a cron line has 5 fields, and this has {fields}")));
    }
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    let parser = parser.build();
    parser.parse(line).map_err(|_| {
        // The parser does not say which field is wrong, so each is tried alone.
        let culprit = line.split(' ').zip(FIELDS).enumerate().find(|&(at, (text, _))| {
            let mut alone = ["*"; 5];
            alone[at] = text;
            fields == 5 && parser.parse(&alone.join(" ")).is_err()
        });
        wrong(match culprit {
            Some((_, (text, field))) => format!("`{text}` is not {field}"),
            None => "the words are @hourly, @daily, @weekly, @monthly and @yearly".into(),
        })
    })
}

/// A time that the clock shows twice is due the first time. One that it jumps over is due at the jump.
fn by_the_clock(pattern: &Cron, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let mut shown = zone.to_datetime(after);
    loop {
        shown = pattern.find_next_occurrence(&shown, false).ok()?;
        let candidates = zone.to_ambiguous_timestamp(shown);
        let mut due = candidates.earlier().ok()?;
        if matches!(candidates.offset(), AmbiguousOffset::Gap { .. }) {
            due = zone.following(due).next()?.timestamp();
        }
        if due > after {
            return Some(due);
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.rule, &self.zone) {
            (Rule::Cron { cron }, Some(zone)) => write!(f, "{cron} ({zone})"),
            (Rule::Cron { cron }, None) => f.write_str(cron),
            (Rule::Every { every_seconds, .. }, _) => {
                write!(f, "every {:#}", SignedDuration::from_secs(*every_seconds))
            }
        }
    }
}

/// What has become of a job's last firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Idle,
    Running,
    /// It has not ended, and no process runs it.
    CutOff,
}

/// What a tick does about one job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Decision {
    /// Start a run, which stands for this due time and every later one that has passed.
    pub fire: Option<Timestamp>,
    /// This due time is dropped, because an earlier run is still at work.
    pub skip: Option<Timestamp>,
    pub resume: bool,
    /// The job's new `settled`.
    pub settle: Option<Timestamp>,
}

/// `settled` is the time up to which the job has been dealt with.
pub(super) fn decide(
    timing: &Timing,
    settled: Timestamp,
    presence: Presence,
    now: Timestamp,
) -> Result<Decision> {
    let due = timing.next_after(settled)?.filter(|due| *due <= now);
    let is_far_ahead = settled.duration_since(now) > CLOCK_SLACK;
    Ok(Decision {
        fire: due.filter(|_| presence == Presence::Idle),
        skip: due.filter(|_| presence != Presence::Idle),
        resume: presence == Presence::CutOff,
        settle: (due.is_some() || is_far_ahead).then_some(now),
    })
}

#[cfg(test)]
mod tests;
