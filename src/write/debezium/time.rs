//! Debezium's dates, times and intervals, as text that DuckDB casts. Each is `None` for what it cannot read.

use super::schema::{MICROS, MILLIS, NANOS};
use crate::time::DAY_MICROS;
use chrono::{DateTime, NaiveDate};

/// Days since 1970, or ISO text. An infinity is a number that has overflowed: one way in a snapshot, another in the log.
pub fn date(text: &str) -> Option<String> {
    Some(match (text, text.parse()) {
        ("-622191234" | "-2147472692" | "+292278994-08-16Z" | "-5877611-06-21Z", _) => "infinity".into(),
        ("-625821272" | "-2147472691" | "+292269055-12-02Z" | "-5877611-06-22Z", _) => "-infinity".into(),
        (_, Ok(days)) => unsigned(&NaiveDate::from_epoch_days(days)?.to_string()).into(),
        _ => unsigned(text).trim_end_matches('Z').into(),
    })
}

/// Ticks since midnight, or ISO text.
pub fn time(text: &str, per_second: i64) -> String {
    text.parse().map_or_else(|_| text.trim_end_matches('Z').into(), |ticks| clock(ticks, per_second))
}

/// Ticks since 1970, which are taken for UTC, or ISO text.
pub fn timestamp(text: &str, per_second: i64) -> Option<String> {
    Some(match (text, text.parse(), per_second) {
        ("+294247-01-10T04:00:25.2Z", ..) | (_, Ok(i64::MAX), _) => "infinity".into(),
        ("-290308-12-21T19:59:27.6Z", ..) | (_, Ok(i64::MIN), _) => "-infinity".into(),
        (_, Ok(9223372036825200000), _) | (_, Ok(9223372036825200), MILLIS) => "infinity".into(),
        (_, Ok(-9223372036832400000), _) | (_, Ok(-9223372036832400), MILLIS) => "-infinity".into(),
        (_, Ok(ticks), _) => {
            let nanos = ticks.rem_euclid(per_second) * (NANOS / per_second);
            unsigned(&format!("{:?}", DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32)?)).into()
        }
        _ => unsigned(text).into(),
    })
}

/// Whether the text has a part of a microsecond.
pub fn has_nanos(text: &str) -> bool {
    let fraction = text.split_once('.').unwrap_or_default().1;
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// Microseconds, or text such as `P1Y2M3DT4H5M6.78S`.
pub fn interval(text: &str) -> Option<String> {
    if let Ok(micros) = text.parse::<i64>() {
        return Some(format!("{} days {}", micros / DAY_MICROS, clock(micros % DAY_MICROS, MICROS)));
    }
    let (years, rest) = text.strip_prefix('P')?.split_once('Y')?;
    let (months, rest) = rest.split_once('M')?;
    let (days, rest) = rest.split_once("DT")?;
    let (hours, rest) = rest.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let whole = |text: &str| text.parse::<i32>().ok().map(i64::from);
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| seconds.abs() < 1e9)?;
    let micros = (whole(hours)? * 60 + whole(minutes)?) * 60 * MICROS + (seconds * 1e6).round() as i64;
    Some(format!("{} months {} days {}", whole(years)? * 12 + whole(months)?, whole(days)?, clock(micros, MICROS)))
}

fn clock(ticks: i64, per_second: i64) -> String {
    let (sign, width) = (if ticks < 0 { "-" } else { "" }, per_second.ilog10() as usize);
    let (seconds, fraction) = ((ticks / per_second).abs(), (ticks % per_second).abs());
    let text = format!("{sign}{:02}:{:02}:{:02}.{fraction:0width$}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// DuckDB takes no plus before a year of five digits.
fn unsigned(text: &str) -> &str {
    text.trim_start_matches('+')
}
