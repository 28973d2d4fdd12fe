//! Reads settings' values as Kafka does: spaces around a value and the case of a word don't matter.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

/// A value, or what it should have been.
pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

/// A size or count that fits Kafka's 32-bit integers.
pub(super) fn size(least: usize) -> impl Fn(&str) -> Parsed<usize> {
    number(least..=i32::MAX as usize)
}

/// A time in milliseconds, cut to a century so that adding it to the clock can't overflow.
pub(super) fn millis(least: i64) -> impl Fn(&str) -> Parsed<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    move |text| {
        let millis = number(least..=i64::MAX)(text)?;
        Ok(u64::try_from(millis).map_or(CENTURY, Duration::from_millis).min(CENTURY))
    }
}

pub(super) fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    one_of(&[("true", true), ("false", false)])(text)
}

pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some(&(_, choice)) => Ok(choice),
        None => {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            Err(format!("expected one of {}", words.join(", ")))
        }
    }
}

/// Empty text means none.
pub(super) fn optional<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

/// The items of a comma-separated list.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
