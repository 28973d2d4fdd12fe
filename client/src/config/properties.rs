//! Kafka's property names. A name that is not here is an error, never ignored.

use std::str::FromStr;
use std::time::Duration;

use klamm_protocol::records::Compression;
use klamm_protocol::{Address, InvalidAddress, StrBytes};
use regex::Regex;

use super::rules::LONGEST_WAIT;
use super::{
    Acks, AssignorName, GroupProtocol, Isolation, OffsetReset, PartitionerName, Security, Settings,
};
use crate::error::{Error, ErrorKind, Result};

/// Whose setting a property is. A client takes them all, as defaults for what it builds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Client,
    Producer,
    Consumer,
}

type Parsed<T> = Result<T, String>;

struct Property {
    name: &'static str,
    scope: Scope,
    apply: fn(&mut Settings, &str) -> Parsed<()>,
}

macro_rules! properties {
    ($($scope:ident { $($name:literal: $parse:expr => $($field:ident).+,)* })*) => {
        &[$($(Property {
            name: $name,
            scope: Scope::$scope,
            apply: |settings, text| {
                settings.$($field).+ = $parse(text)?.into();
                Ok(())
            },
        },)*)*]
    };
}

const PROPERTIES: &[Property] = properties! {
    Client {
        "bootstrap.servers": addresses => cluster.bootstrap,
        "client.id": wire_string => cluster.connection.client_id,
        "connections.max.idle.ms": idle_time => cluster.connection.max_idle,
        "default.api.timeout.ms": milliseconds => cluster.api_timeout,
        "metadata.max.age.ms": milliseconds => cluster.metadata_max_age,
        "receive.message.max.bytes": number::<usize> => cluster.connection.max_response_bytes,
        "reconnect.backoff.max.ms": milliseconds => cluster.max_reconnect_backoff,
        "reconnect.backoff.ms": milliseconds => cluster.reconnect_backoff,
        "request.timeout.ms": milliseconds => cluster.connection.request_timeout,
        "retry.backoff.max.ms": milliseconds => cluster.max_retry_backoff,
        "retry.backoff.ms": milliseconds => cluster.retry_backoff,
        "security.protocol": security_protocol => cluster.security,
        "socket.connection.setup.timeout.ms": milliseconds => cluster.connection.setup_timeout,
        "topic.metadata.propagation.max.ms": milliseconds => cluster.topic_grace,
    }
    Producer {
        "acks": acks => producer.acks,
        "allow.auto.create.topics": boolean => producer.auto_create_topics,
        "batch.size": number::<usize> => producer.batch_size,
        "buffer.memory": number::<usize> => producer.buffer_memory,
        "compression.type": compression => producer.compression,
        "delivery.timeout.ms": milliseconds => producer.delivery_timeout,
        "enable.idempotence": boolean => producer.idempotence,
        "linger.ms": milliseconds => producer.linger,
        "max.block.ms": milliseconds => producer.max_block,
        "max.in.flight.requests.per.connection": number::<usize> => producer.max_in_flight,
        "max.request.size": number::<usize> => producer.max_request_size,
        "partitioner": partitioner => producer.partitioner,
        "retries": number::<u32> => producer.retries,
        "transaction.timeout.ms": milliseconds => producer.transaction_timeout,
        "transactional.id": string => producer.transactional_id,
    }
    Consumer {
        "auto.commit.interval.ms": milliseconds => consumer.auto_commit_interval,
        "auto.offset.reset": offset_reset => consumer.offset_reset,
        "check.crcs": boolean => consumer.check_crcs,
        "client.rack": optional_string => consumer.rack,
        "close.timeout.ms": milliseconds => consumer.close_timeout,
        "enable.auto.commit": boolean => consumer.auto_commit,
        "exclude.internal.topics": boolean => consumer.exclude_internal_topics,
        "fetch.buffer.bytes": number::<usize> => consumer.fetch_buffer_bytes,
        "fetch.max.bytes": number::<usize> => consumer.fetch_max_bytes,
        "fetch.max.wait.ms": milliseconds => consumer.fetch_max_wait,
        "fetch.min.bytes": number::<usize> => consumer.fetch_min_bytes,
        "group.id": string => consumer.group,
        "group.instance.id": string => consumer.instance_id,
        "group.protocol": group_protocol => consumer.protocol,
        "group.remote.assignor": string => consumer.remote_assignor,
        "heartbeat.interval.ms": milliseconds => consumer.heartbeat_interval,
        "isolation.level": isolation => consumer.isolation,
        "max.inflated.batch.bytes": number::<usize> => consumer.max_inflated_batch_bytes,
        "max.partition.fetch.bytes": number::<usize> => consumer.max_partition_fetch_bytes,
        "max.poll.interval.ms": milliseconds => consumer.max_poll_interval,
        "max.poll.records": number::<usize> => consumer.max_poll_records,
        "max.unfinished.records": number::<usize> => consumer.max_unfinished_records,
        "partition.assignment.strategy": assignors => consumer.assignors,
        "session.timeout.ms": milliseconds => consumer.session_timeout,
    }
};

impl Settings {
    /// Sets a property on behalf of a builder of the given scope.
    pub(crate) fn set(&mut self, scope: Scope, name: &str, value: &str) -> Result<()> {
        let refuse = |message| Error::new(ErrorKind::Setting, message);
        let name = name.trim().to_ascii_lowercase();
        // The value of an unknown name may be a secret, so it is not repeated.
        let Some(property) = PROPERTIES.iter().find(|property| property.name == name) else {
            return Err(refuse(format!("unknown setting {name:?}{}", suggestion(&name))));
        };
        if scope != Scope::Client && scope != property.scope {
            let owner = format!("{:?}", property.scope).to_lowercase();
            return Err(refuse(format!("{name} is a setting of the {owner}; set it there")));
        }
        (property.apply)(self, value.trim())
            .map_err(|expected| refuse(format!("cannot set {name} to {value:?}: {expected}")))
    }
}

fn suggestion(name: &str) -> String {
    let likeness = |known: &str| strsim::normalized_damerau_levenshtein(known, name);
    let names = PROPERTIES.iter().map(|property| (property.name, likeness(property.name)));
    match names.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((nearest, likeness)) if likeness > 0.65 => format!("; did you mean {nearest}?"),
        _ => String::new(),
    }
}

/// Reads a list of brokers. Like Java, it accepts `PLAINTEXT://` before an address.
pub(crate) fn addresses(text: &str) -> Parsed<Vec<Address>> {
    let address = |item: &str| {
        let (scheme, address) = item.split_once("://").unwrap_or(("plaintext", item));
        security_protocol(scheme)?;
        address.parse().map_err(|error: InvalidAddress| error.to_string())
    };
    list(text).map(address).collect()
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\t']).map(str::trim).filter(|item| !item.is_empty())
}

fn string(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

/// Java's files write "none" as nothing.
fn optional_string(text: &str) -> Parsed<Option<String>> {
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

fn wire_string(text: &str) -> Parsed<StrBytes> {
    string(text).map(StrBytes::from_string)
}

fn number<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| "expected a whole number, 0 or more".to_owned())
}

fn milliseconds(text: &str) -> Parsed<Duration> {
    // Java's files write "for ever" as the largest long.
    number(text).map(|ms| Duration::from_millis(ms).min(LONGEST_WAIT))
}

fn idle_time(text: &str) -> Parsed<Duration> {
    if text == "-1" { Ok(Duration::MAX) } else { milliseconds(text) }
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("expected one of {}", names.join(", "))
    })
}

fn boolean(text: &str) -> Parsed<bool> {
    one_of(text, &[("true", true), ("false", false)])
}

fn security_protocol(text: &str) -> Parsed<Security> {
    one_of(text, &[("plaintext", Security::Plaintext)])
        .map_err(|_| "only PLAINTEXT connections are supported".to_owned())
}

fn compression(text: &str) -> Parsed<Compression> {
    text.parse::<Compression>().map_err(|error| error.to_string())
}

fn acks(text: &str) -> Parsed<Acks> {
    one_of(text, &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])
}

fn partitioner(text: &str) -> Parsed<PartitionerName> {
    use PartitionerName::*;
    one_of(
        text,
        &[("murmur2_random", Murmur2), ("consistent_random", Crc32), ("round_robin", RoundRobin)],
    )
}

fn offset_reset(text: &str) -> Parsed<OffsetReset> {
    use OffsetReset::*;
    match text.to_ascii_lowercase().strip_prefix("by_duration:") {
        Some(age) => iso_duration(age).map(ByDuration).ok_or_else(|| {
            "expected days, hours, minutes and seconds, as in by_duration:P1DT2H30M".to_owned()
        }),
        _ => one_of(text, &[("earliest", Earliest), ("latest", Latest), ("none", None)])
            .map_err(|expected| format!("{expected}, or an age such as by_duration:PT1H")),
    }
}

/// Reads the part of ISO 8601 that Java's `Duration` does, in lower case and without signs.
fn iso_duration(text: &str) -> Option<Duration> {
    let form = r"^p(?:([0-9]+)d)?(?:t(?:([0-9]+)h)?(?:([0-9]+)m)?(?:([0-9]+(?:[.,][0-9]*)?)s)?)?$";
    let parts = Regex::new(form).ok()?.captures(text).filter(|_| !text.ends_with(['p', 't']))?;
    let seconds = parts.iter().skip(1).zip([86_400.0, 3_600.0, 60.0, 1.0]).map(|(part, unit)| {
        let count = part.map_or(Ok(0.0), |part| part.as_str().replace(',', ".").parse::<f64>());
        count.ok().map(|count| count * unit)
    });
    Duration::try_from_secs_f64(seconds.sum::<Option<f64>>()?).ok()
}

fn isolation(text: &str) -> Parsed<Isolation> {
    use Isolation::*;
    one_of(text, &[("read_committed", ReadCommitted), ("read_uncommitted", ReadUncommitted)])
}

fn group_protocol(text: &str) -> Parsed<GroupProtocol> {
    one_of(text, &[("classic", GroupProtocol::Classic), ("consumer", GroupProtocol::Consumer)])
}

/// Reads librdkafka's short names or Java's class names.
fn assignors(text: &str) -> Parsed<Vec<AssignorName>> {
    use AssignorName::*;
    let choices = [
        ("range", Range),
        ("roundrobin", RoundRobin),
        ("sticky", Sticky),
        ("cooperative-sticky", CooperativeSticky),
        ("RangeAssignor", Range),
        ("RoundRobinAssignor", RoundRobin),
        ("StickyAssignor", Sticky),
        ("CooperativeStickyAssignor", CooperativeSticky),
    ];
    let short = |name| str::trim_start_matches(name, "org.apache.kafka.clients.consumer.");
    list(text).map(|name| one_of(short(name), &choices)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(scope: Scope, name: &str, value: &str) -> String {
        Settings::default().set(scope, name, value).unwrap_err().to_string()
    }

    #[test]
    fn values_are_read_whatever_their_case_and_padding() {
        let mut settings = Settings::default();
        for (name, value) in [
            (" ACKS ", "1\r"),
            ("compression.type", "LZ4"),
            ("bootstrap.servers", "PLAINTEXT://a:1, b:2,"),
            ("max.block.ms", "9223372036854775807"),
            (
                "partition.assignment.strategy",
                "org.apache.kafka.clients.consumer.StickyAssignor,range",
            ),
        ] {
            settings.set(Scope::Client, name, value).unwrap();
        }
        assert_eq!(settings.producer.acks, Acks::Leader);
        assert_eq!(settings.producer.compression, Compression::Lz4);
        assert_eq!(settings.cluster.bootstrap, [Address::new("a", 1), Address::new("b", 2)]);
        let assignors = settings.consumer.assignors_or_default();
        assert_eq!(assignors, [AssignorName::Sticky, AssignorName::Range]);
        settings.producer.check().unwrap();
    }

    #[test]
    fn reset_by_duration_takes_what_java_takes() {
        for (text, ms) in [("PT1H", 3_600_000), ("p1dt2m0,5s", 86_520_500), ("P0D", 0)] {
            let expected = OffsetReset::ByDuration(Duration::from_millis(ms));
            assert_eq!(offset_reset(&format!("by_duration:{text}")), Ok(expected));
        }
        for text in ["", "P", "P1DT", "P1M", "PT-1H", "1h", "PT1M1H", "P999999999999999999999D"] {
            assert!(offset_reset(&format!("by_duration:{text}")).is_err(), "{text}");
        }
    }

    #[test]
    fn unknown_name_is_refused_with_the_nearest_and_without_its_value() {
        assert_eq!(
            refusal(Scope::Client, "lingerms", "5"),
            "unknown setting \"lingerms\"; did you mean linger.ms?"
        );
        assert_eq!(
            refusal(Scope::Client, "sasl.password", "hunter2"),
            "unknown setting \"sasl.password\""
        );
    }

    #[test]
    fn setting_that_would_have_no_effect_is_refused() {
        assert!(refusal(Scope::Producer, "group.id", "g").contains("of the consumer"));
        assert!(refusal(Scope::Consumer, "client.id", "c").contains("of the client"));
        assert!(refusal(Scope::Client, "security.protocol", "SSL").contains("only PLAINTEXT"));
        assert!(
            refusal(Scope::Client, "bootstrap.servers", "SSL://a:1").contains("only PLAINTEXT")
        );
    }

    #[test]
    fn setting_of_the_other_group_protocol_is_refused() {
        for (protocol, name, value) in [
            ("CONSUMER", "session.timeout.ms", "45000"),
            ("consumer", "heartbeat.interval.ms", "3000"),
            ("consumer", "partition.assignment.strategy", "range"),
            ("classic", "group.remote.assignor", "range"),
        ] {
            let mut settings = Settings::default();
            settings.set(Scope::Consumer, "group.protocol", protocol).unwrap();
            settings.consumer.check().unwrap();
            settings.set(Scope::Consumer, name, value).unwrap();
            let error = settings.consumer.check().unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name} has no effect")), "{error}");
        }
    }

    #[test]
    fn weak_acks_turn_default_idempotence_off_and_contradict_explicit_idempotence() {
        let mut settings = Settings::default();
        assert!(settings.producer.is_idempotent());
        settings.set(Scope::Producer, "acks", "1").unwrap();
        assert!(!settings.producer.is_idempotent() && settings.producer.check().is_ok());
        settings.set(Scope::Producer, "enable.idempotence", "true").unwrap();
        assert!(settings.producer.check().unwrap_err().to_string().contains("acks=all"));
    }
}
