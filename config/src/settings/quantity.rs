//! Durations, costs and counts as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::document::{Fault, quoted};

/// Keeps deadlines far from overflowing a clock.
const LONGEST: Duration = Duration::from_hours(24 * 365);

/// Says what was expected, with examples.
#[derive(Debug, thiserror::Error)]
#[error("expected {expected}, found {found}")]
pub struct QuantityError {
    expected: &'static str,
    found: String,
}

impl From<QuantityError> for Fault {
    fn from(error: QuantityError) -> Self {
        Self::new(error)
    }
}

fn expect<T>(value: Option<T>, expected: &'static str, found: &str) -> Result<T, QuantityError> {
    value.ok_or_else(|| QuantityError { expected, found: quoted(found) })
}

fn plain(text: &str) -> String {
    text.trim().to_lowercase().replace(char::is_whitespace, " ")
}

/// Reads `90s`, `1h30m`, `10 min`, `2 days` or a bare number of seconds; above zero and at most a year.
pub fn parse_duration(text: &str) -> Result<Duration, QuantityError> {
    let lower = plain(text);
    // `1,500s` is a second and a half in some countries and 25 minutes in others.
    let ambiguous =
        lower.split(',').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let duration = match lower.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if ambiguous => None,
        Err(_) => (lower.parse::<Span>().ok())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| signed.try_into().ok()),
    };
    let duration = duration.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    expect(duration, "a duration above zero and within a year, such as 90s, 10m or 1h30m", text)
}

/// Reads US dollars above zero: `2.5`, `$2.50` or `2.50 USD`.
pub fn parse_cost(text: &str) -> Result<f64, QuantityError> {
    let cost = dollars(text).filter(|&cost| cost > 0.0);
    expect(cost, "US dollars above zero, such as 2.5 or \"$2.50\"", text)
}

/// Like a cost, but a model may be free.
pub(super) fn parse_price(text: &str) -> Result<f64, QuantityError> {
    expect(dollars(text), "US dollars per million tokens, such as 1.25", text)
}

fn dollars(text: &str) -> Option<f64> {
    let lower = plain(text);
    let number = lower.strip_suffix("usd").or(lower.strip_suffix('$')).unwrap_or(&lower);
    let amount: f64 = number.strip_prefix('$').unwrap_or(number).trim().parse().ok()?;
    (amount.is_finite() && amount >= 0.0).then_some(amount)
}

/// Reads a number of tokens above zero: `200000`, `200,000`, `200k` or `1.5M`.
pub fn parse_tokens(text: &str) -> Result<u64, QuantityError> {
    let lower = plain(text);
    let scaled = |number: &str, exponent| whole(&format!("{}e{exponent}", number.trim_end()));
    let tokens = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(number), _) => scaled(number, 3),
        (_, Some(number)) => scaled(number, 6),
        _ if lower.split([',', '_', ' ']).skip(1).all(|group| group.len() == 3) => {
            whole(&lower.replace([',', '_', ' '], ""))
        }
        _ => None,
    };
    let tokens = tokens.filter(|&tokens| tokens > 0);
    expect(tokens, "a number of tokens above zero, such as 200000 or \"200k\"", text)
}

/// Reads a number of bytes above zero: `1000`, `500 kB`, `50MB` or `1.5 GiB`. Each unit is 1024 of
/// the last, as in the limits of git and its hosts.
pub fn parse_size(text: &str) -> Result<u64, QuantityError> {
    let lower = plain(text);
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| (number * f64::from(1u32 << (10 * power))) as u64);
    expect(
        bytes.filter(|&bytes| bytes > 0),
        "a size above zero, such as \"500kB\" or \"50MB\"",
        text,
    )
}

pub(super) fn parse_count<T: TryFrom<u64>>(text: &str) -> Result<T, QuantityError> {
    expect(whole(text).and_then(|count| count.try_into().ok()), "a whole number, such as 2", text)
}

/// Accepts `3.0` and `2e5`, which programs write, but not `200.000`, which may mean either.
fn whole(text: &str) -> Option<u64> {
    let number: f64 = text.parse().ok().filter(|_| !text.ends_with(".000"))?;
    ((0.0..=1e15).contains(&number) && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        let good = [
            ("90s", 90),
            ("1h30m", 5400),
            ("10 min", 600),
            ("45", 45),
            ("5\u{a0}min", 300),
            ("1.5h", 5400),
            (" 2 Days ", 172_800),
        ];
        for (text, seconds) in
            good.into_iter().chain([("1 hour, 5 minutes", 3900), ("01:30:00", 5400)])
        {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(seconds), "{text}");
        }
        assert_eq!(parse_duration("0.5").unwrap(), parse_duration("500ms").unwrap());
        for text in [
            "", "0", "0s", "-5", "-5m", "5m ago", "inf", "nan", "1e30", "1:30", "1,500s",
            "1 month", "soon",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn costs() {
        for text in ["2.5", "$2.50", "$ 2.5", "2.50 USD", "2.5$"] {
            assert_eq!(parse_cost(text).unwrap(), 2.5, "{text}");
        }
        for text in ["", "$", "0", "-0", "-1", "$-1", "inf", "NaN", "1e999", "2,50", "1,000", "€2"]
        {
            assert!(parse_cost(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes() {
        for text in ["2097152", "2MB", "2 MiB", "2m", "2048 kB", "2.0mb", "2097152 B"] {
            assert_eq!(parse_size(text).unwrap(), 2 << 20, "{text}");
        }
        for text in ["", "MB", "0", "-1MB", "1,5MB", "2 miles", "inf", "1e3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn tokens() {
        for text in ["200000", "200k", "200 K", "0.2M", "200,000", "200_000", "2e5", "200000.0"] {
            assert_eq!(parse_tokens(text).unwrap(), 200_000, "{text}");
        }
        assert_eq!(parse_tokens("1.001k").unwrap(), 1001);
        for text in ["", "k", "0", "0k", "-5", "1.5", "200.000", "1,5M", "20,00", "inf", "1e30"] {
            assert!(parse_tokens(text).is_err(), "{text}");
        }
    }
}
