//! A time in the past or the future, as a flag gives it.

use jiff::{ZonedDateTime, civil};

use super::Span;

/// From a date, a month, a date and time, or how long ago it was. Without an offset it is in the zone of `now`.
pub fn parse_past(text: &str, now: &ZonedDateTime) -> Result<i64, String> {
    let ago =
        text.trim().parse().ok().map(|Span(ago)| now.timestamp().as_second() - ago.as_secs().cast_signed());
    match parse_time(text, now)?.or(ago) {
        Some(second) if second > now.timestamp().as_second() => Err(format!("{text:?} is in the future")),
        Some(second) => Ok(second),
        None => Err(format!("{text:?} is not a date such as 2026-12-01, or a time ago such as 30d")),
    }
}

/// The seconds until a date and time, or a time from now. A date alone could mean either end of its day.
pub fn parse_until(text: &str, now: &ZonedDateTime) -> Result<i64, String> {
    let (typed, second) = (text.trim(), now.timestamp().as_second());
    match parse_time(text, now)? {
        Some(then) if then <= second && typed.contains(':') => {
            Err(format!("{text:?} is past: that was {} ago", super::text::span(second - then)))
        }
        Some(_) if !typed.contains(':') => Err(format!(
            "{text:?} may mean the start or the end of that day; add a time, as in \"2027-01-15 18:00\""
        )),
        Some(then) => Ok(then - second),
        None => typed.parse().map(|Span(span)| span.as_secs().cast_signed()).map_err(|fault| {
            format!("{fault}. A deadline is a time from now such as 60h, or one such as \"2027-01-15 18:00\"")
        }),
    }
}

/// None if it is no date.
fn parse_time(text: &str, now: &ZonedDateTime) -> Result<Option<i64>, String> {
    let typed = text.trim();
    let (date, time) = typed.split_once(' ').map_or((typed, "00:00"), |(date, time)| (date, time.trim()));
    let parts =
        Vec::from_iter(date.split(['-', '/', '.']).map(|part| (part.len(), part.parse::<i16>().ok())));
    let date = |year: i16, month: i16, day: i16| {
        civil::Date::new(year, month as i8, day as i8).ok().filter(|_| month.max(day) < 32)
    };
    let day = match parts[..] {
        [(4, Some(year)), (_, Some(month))] => date(year, month, 1),
        [(4, Some(year)), (_, Some(month)), (_, Some(day))] => date(year, month, day),
        [(_, Some(a)), (_, Some(b)), (4, Some(year))] => match (date(year, a, b), date(year, b, a)) {
            (Some(one), Some(other)) if one != other => {
                return Err(format!("{text:?} may mean {one} or {other}; write one of those"));
            }
            (one, other) => one.or(other),
        },
        _ => None,
    };
    let time = if time.find(':') == Some(1) { format!("0{time}") } else { time.to_owned() };
    let local =
        day.and_then(|day| format!("{day}T{time}").parse::<civil::DateTime>().ok()).or(typed.parse().ok());
    let local = local.and_then(|time| now.time_zone().to_timestamp(time).ok());
    Ok(typed.parse().ok().or(local).map(|time: jiff::Timestamp| time.as_second()))
}
