//! Places in a partition, as users write them.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::ensure;
use jiff::{Span, Timestamp, ZonedDateTime, civil, tz};
use klamm::admin::{Admin, OffsetAt};
use klamm::{Environment, TopicPartition};

pub(crate) type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Position {
    AfterStart(i64),
    /// Counted from the last stable offset.
    BeforeEnd(i64),
    Offset(i64),
    Time(Timestamp),
    Group(String),
}

/// Where some partitions start, and where their stable records end.
#[derive(Debug)]
pub(crate) struct Extent {
    pub(crate) starts: Offsets,
    pub(crate) ends: Offsets,
}

impl Extent {
    pub(crate) async fn read(admin: &Admin, partitions: &[TopicPartition]) -> klamm::Result<Self> {
        let starts = offsets(admin, partitions, OffsetAt::Start).await?;
        Ok(Self { starts, ends: offsets(admin, partitions, OffsetAt::StableEnd).await? })
    }

    /// An offset for each partition, given the partition, its start and its end.
    fn map(&self, offset: impl Fn(&TopicPartition, i64, i64) -> i64) -> Offsets {
        let bounds = self.starts.iter().zip(self.ends.values());
        bounds.map(|((p, &start), &end)| (p.clone(), offset(p, start, end))).collect()
    }
}

impl Position {
    /// This position's offset in each partition of `extent`.
    pub(crate) async fn resolve(&self, admin: &Admin, extent: &Extent) -> anyhow::Result<Offsets> {
        Ok(match self {
            Self::AfterStart(n) => extent.map(|_, start, end| start.saturating_add(*n).min(end)),
            Self::BeforeEnd(n) => extent.map(|_, start, end| (end - n).max(start)),
            Self::Offset(offset) => extent.map(|_, _, _| *offset),
            Self::Time(time) => {
                let partitions: Vec<_> = extent.starts.keys().cloned().collect();
                let at = offsets(admin, &partitions, OffsetAt::Time(time.as_millisecond())).await?;
                extent.map(|partition, _, end| at[partition].min(end))
            }
            Self::Group(group) => {
                let commits = admin.committed_offsets(group).await?;
                let has_any = extent.starts.keys().any(|p| commits.contains_key(p));
                ensure!(has_any, "group {group:?} has committed nothing here");
                extent.map(|p, start, _| commits.get(p).map_or(start, |commit| commit.offset))
            }
        })
    }

    fn parse(text: &str, now: &ZonedDateTime) -> Option<Self> {
        let count = |digits: &str| digits.parse::<i64>().ok().filter(|n| *n >= 0);
        Some(match text.split_at_checked(1)? {
            _ if text.eq_ignore_ascii_case("start") => Self::AfterStart(0),
            _ if text.eq_ignore_ascii_case("end") => Self::BeforeEnd(0),
            ("+", digits) => Self::AfterStart(count(digits)?),
            ("-", rest) => match count(rest) {
                Some(count) => Self::BeforeEnd(count),
                None => Self::Time(now.checked_add(text.parse::<Span>().ok()?).ok()?.timestamp()),
            },
            _ => match (text.strip_prefix("group:"), count(text)) {
                (Some(group), _) if !group.is_empty() => Self::Group(group.to_owned()),
                (_, Some(offset)) => Self::Offset(offset),
                _ => Self::Time(moment(text, now.time_zone())?),
            },
        })
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let now = Timestamp::from_millisecond(Environment::default().now_ms()).unwrap_or_default();
        match Self::parse(text.trim(), &now.to_zoned_datetime(tz::TimeZone::system())) {
            Some(Self::Time(time)) if time > now => Err("that time has not come yet"),
            Some(position) => Ok(position),
            None => Err("expected start, end, an offset, +N, -N, a time ago such as -2h, \
                         a time such as 2026-01-31T09:00, or group:NAME"),
        }
    }
}

/// A date and time, which is in `zone` unless it states its own.
fn moment(text: &str, zone: &tz::TimeZone) -> Option<Timestamp> {
    let local = || text.parse::<civil::DateTime>()?.to_zoned_datetime(zone.clone());
    let zoned = if text.contains('[') { text.parse::<ZonedDateTime>() } else { local() };
    text.parse().ok().or_else(|| Some(zoned.ok()?.timestamp()))
}

async fn offsets(
    admin: &Admin,
    partitions: &[TopicPartition],
    at: OffsetAt,
) -> klamm::Result<Offsets> {
    let offsets = admin.offsets(partitions.iter().cloned(), at).await.into_iter();
    offsets.map(|(partition, offset)| Ok((partition, offset?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Position> {
        let noon: Timestamp = "2026-03-10T12:00Z".parse().unwrap();
        Position::parse(text, &noon.to_zoned_datetime(tz::TimeZone::fixed(tz::offset(2))))
    }

    #[test]
    fn every_form_is_read() {
        let time = |text: &str| Position::Time(text.parse().unwrap());
        for (text, expected) in [
            ("start", Position::AfterStart(0)),
            ("END", Position::BeforeEnd(0)),
            ("20260310", Position::Offset(20_260_310)),
            ("+5", Position::AfterStart(5)),
            ("-5", Position::BeforeEnd(5)),
            ("-2h", time("2026-03-10T10:00Z")),
            ("-1d30m", time("2026-03-09T11:30Z")),
            ("2026-03-01", time("2026-02-28T22:00Z")),
            ("2026-03-01 09:30", time("2026-03-01T07:30Z")),
            ("2026-03-01T09:30:00-05:00", time("2026-03-01T14:30Z")),
            ("group:a:b", Position::Group("a:b".into())),
        ] {
            assert_eq!(parse(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn doubtful_forms_are_refused() {
        for text in ["", "2h", "+2h", "--5", "group:", "01/02/2026", "é", "99999999999999999999"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
