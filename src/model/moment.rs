//! A time in the past, as a flag gives it.

use jiff::{ZonedDateTime, civil};

use super::Span;

/// From a date, a month, a date and time, or how long ago it was. Without an offset it is in the zone of `now`.
pub fn parse_past(text: &str, now: &ZonedDateTime) -> Result<i64, String> {
    let typed = text.trim();
    let parts =
        Vec::from_iter(typed.split(['-', '/', '.']).map(|part| (part.len(), part.parse::<i16>().ok())));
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
    let local = day.map(civil::DateTime::from).or(typed.parse().ok());
    let local = local.and_then(|time| now.time_zone().to_timestamp(time).ok());
    let second = typed.parse().ok().or(local).map(|time: jiff::Timestamp| time.as_second());
    let ago = typed.parse().ok().map(|Span(ago)| now.timestamp().as_second() - ago.as_secs().cast_signed());
    match second.or(ago) {
        Some(second) if second > now.timestamp().as_second() => Err(format!("{text:?} is in the future")),
        Some(second) => Ok(second),
        None => Err(format!("{text:?} is not a date such as 2026-12-01, or a time ago such as 30d")),
    }
}
