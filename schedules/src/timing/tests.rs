#![allow(clippy::unwrap_used)]

use super::*;

const ZONES: [&str; 6] = [
    "America/New_York",
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Nuuk",
    "UTC",
];

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn cron(line: &str, zone: &str) -> Timing {
    Timing::cron(line, Some(zone), at("2024-01-01T00:00Z")).unwrap()
}

/// The due times that fire when ticks come `gap` seconds apart.
fn fired(timing: &Timing, from: &str, to: &str, mut gap: impl FnMut() -> i64) -> Vec<Timestamp> {
    let (mut settled, mut now, mut fired) = (at(from), at(from), Vec::new());
    while now < at(to) {
        now = at(to).min(now + SignedDuration::from_secs(gap()));
        let decision = decide(timing, settled, Presence::Idle, now).unwrap();
        settled = decision.settle.unwrap_or(settled);
        fired.extend(decision.fire);
    }
    fired
}

#[test]
fn a_daily_job_fires_once_a_day_for_a_year_in_any_zone() {
    let mut random = fastrand::Rng::with_seed(6);
    for zone in ZONES {
        for hour in [0, 1, 2, 3, 23] {
            let line = format!("{} {hour} * * *", random.u8(..60));
            let timing = cron(&line, zone);
            let noon = |day| format!("{day}T12:00").parse::<jiff::civil::DateTime>().unwrap();
            let [from, to] = ["2025-01-01", "2026-01-01"]
                .map(|day| timing.zone().to_timestamp(noon(day)).unwrap().to_string());
            let fired = fired(&timing, &from, &to, || random.i64(0..30_000));
            assert_eq!(fired.len(), 365, "{line} in {zone}");
            for pair in fired.windows(2) {
                let hours = pair[1].duration_since(pair[0]).as_hours();
                assert!((23..=25).contains(&hours), "{line} in {zone}: {pair:?}");
            }
        }
    }
}

#[test]
fn the_nights_when_the_clocks_change() {
    let times = |line, zone, from, to| -> Vec<_> {
        let fired = fired(&cron(line, zone), from, to, || 60);
        fired.iter().map(|time| time.strftime("%H:%M").to_string()).collect()
    };
    let spring = |line| times(line, "Europe/Berlin", "2025-03-29T23:45Z", "2025-03-30T02:45Z");
    let autumn = |line| times(line, "Europe/Berlin", "2025-10-25T23:45Z", "2025-10-26T02:45Z");
    assert_eq!(spring("30 2 * * *"), ["01:00"]);
    assert_eq!(autumn("30 2 * * *"), ["00:30"]);
    assert_eq!(spring("0 */2 * * *"), ["01:00", "02:00"]);
    assert_eq!(autumn("0 */2 * * *"), ["00:00"]);
    assert_eq!(spring("30 * * * *"), ["00:30", "01:30", "02:30"]);
    assert_eq!(autumn("30 * * * *"), ["00:30", "01:30", "02:30"]);
    // There, the hour that is left out is the last of a Saturday.
    let saturday = times("30 23 * * 6", "America/Nuuk", "2025-03-29T00:00Z", "2025-03-31T00:00Z");
    assert_eq!(saturday, ["01:00"]);
}

#[test]
fn missed_times_become_one_run_and_the_rhythm_is_kept() {
    let (from, late) = (at("2025-01-01T00:00Z"), at("2025-03-01T13:00Z"));
    let every = Timing::every(Duration::from_hours(6), Some("UTC"), from).unwrap();
    for timing in [every, cron("0 */6 * * *", "UTC")] {
        let decision = decide(&timing, from, Presence::Idle, late).unwrap();
        assert_eq!((decision.fire, decision.settle), (Some(at("2025-01-01T06:00Z")), Some(late)));
        assert_eq!(decide(&timing, late, Presence::Idle, late).unwrap(), Decision::default());
        assert_eq!(timing.next_after(late).unwrap(), Some(at("2025-03-01T18:00Z")));
    }
}

#[test]
fn a_job_at_work_is_skipped_and_one_cut_off_is_resumed() {
    let (timing, settled) = (cron("0 2 * * *", "UTC"), at("2025-01-01T02:00:01.5Z"));
    let (early, due) = (at("2025-01-02T01:59:59.9Z"), at("2025-01-02T02:00Z"));
    let decide = |presence, now| decide(&timing, settled, presence, now).unwrap();
    let skipped = Decision { skip: Some(due), settle: Some(due), ..Decision::default() };
    assert_eq!(decide(Presence::Running, early), Decision::default());
    assert_eq!(decide(Presence::Running, due), skipped);
    assert_eq!(decide(Presence::CutOff, early), Decision { resume: true, ..Decision::default() });
    assert_eq!(decide(Presence::CutOff, due), Decision { resume: true, ..skipped });
}

#[test]
fn a_clock_that_is_set_back_neither_repeats_a_job_nor_silences_it() {
    let timing = cron("0 2 * * *", "UTC");
    let mut steps = [7200, -600, 600, 60].into_iter().chain([3600; 9]);
    let once = fired(&timing, "2025-01-01T00:00Z", "2025-01-01T09:00Z", || steps.next().unwrap());
    assert_eq!(once, [at("2025-01-01T02:00Z")]);
    let now = at("2025-01-01T00:00Z");
    let decision = decide(&timing, at("2037-01-01T00:00Z"), Presence::Idle, now).unwrap();
    assert_eq!(decision, Decision { settle: Some(now), ..Decision::default() });
}

#[test]
fn lines_are_read_as_cron_reads_them() {
    let friday = at("2025-01-03T12:00Z");
    let next = |line| cron(line, "UTC").next_after(friday).unwrap().unwrap();
    assert_eq!(next(" 0  2\t* * mon-fri "), at("2025-01-06T02:00Z"));
    assert_eq!(next("0 2 * * 7"), at("2025-01-05T02:00Z"));
    assert_eq!(next("0 2 20 * 0"), at("2025-01-05T02:00Z"));
    assert_eq!(next("0 0 29 2 *"), at("2028-02-29T00:00Z"));
    assert_eq!(next("@daily"), at("2025-01-04T00:00Z"));
    for line in ["", "0 2 * *", "0 0 2 * * *", "60 2 * * *", "0 0 30 2 *", "*/0 * * * *", "@reboot"]
    {
        assert!(Timing::cron(line, Some("UTC"), friday).is_err(), "{line}");
    }
}
