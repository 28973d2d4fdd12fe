use super::*;
use crate::coordinator::Storable;
use crate::group::record::{Committed, StoredGroup, StoredMember};

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x02";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const SEVEN: &[u8] = &7_i64.to_be_bytes();
const TIME: &[u8] = &1000_i64.to_be_bytes();

fn offset(leader_epoch: i32, topic_id: Uuid, expire_ms: Option<i64>) -> Record {
    let metadata = "m".into();
    let value =
        Committed { offset: 7, leader_epoch, metadata, topic_id, commit_ms: 1000, expire_ms };
    Record::Offset { group: GROUP, topic: "t".into(), partition: 2, value: Some(value) }
}

fn group(since_ms: i64, instance_id: Option<StrBytes>, rebalance_timeout_ms: i32) -> Record {
    let member = StoredMember {
        id: "m".into(),
        instance_id,
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout_ms,
        session_timeout_ms: 6,
        subscription: "s".into(),
        assignment: "a".into(),
    };
    let value = StoredGroup {
        protocol_type: "y".into(),
        generation: 4,
        protocol: Some("p".into()),
        leader: None,
        since_ms,
        members: vec![member],
    };
    Record::Group { group: GROUP, value: Some(value) }
}

/// Checks that `value` reads as `record`, and that no part of it does.
#[track_caller]
fn assert_reads(key: &[u8], value: &[&[u8]], record: &Record) {
    let value = value.concat();
    assert_eq!(Record::decode(key, Some(&value)).unwrap().as_ref(), Some(record));
    assert!((0..value.len()).all(|cut| Record::decode(key, Some(&value[..cut])).is_err()));
}

#[track_caller]
fn assert_writes_and_reads(key: &[u8], value: &[&[u8]], record: &Record) {
    assert_eq!(record.encode(), Some((key.to_vec(), Some(value.concat()))));
    assert_reads(key, value, record);
}

#[test]
fn offset_is_written_in_kafkas_format() {
    let value = [b"\0\x04", SEVEN, b"\0\0\0\x03\x02m", TIME, b"\x01\0\x10", &[9; 16]];
    assert_writes_and_reads(OFFSET_KEY, &value, &offset(3, Uuid::from_bytes([9; 16]), None));
    let value = [b"\0\x01", SEVEN, b"\0\x01m", TIME, SEVEN];
    assert_writes_and_reads(OFFSET_KEY, &value, &offset(-1, Uuid::nil(), Some(7)));
}

#[test]
fn group_is_written_in_kafkas_format() {
    let value = [
        b"\0\x03\0\x01y\0\0\0\x04\0\x01p\xff\xff",
        TIME,
        b"\0\0\0\x01\0\x01m\0\x01i\0\x01c\0\x01h\0\0\0\x05\0\0\0\x06\0\0\0\x01s\0\0\0\x01a",
    ];
    assert_writes_and_reads(GROUP_KEY, &value, &group(1000, Some("i".into()), 5));
}

#[test]
fn older_and_newer_versions_are_read() {
    assert_reads(OFFSET_KEY, &[b"\0\0", SEVEN, b"\0\x01m", TIME], &offset(-1, Uuid::nil(), None));
    let unknown_tag = [b"\0\x05", SEVEN, b"\0\0\0\x03\x02m", TIME, b"\x01\x07\x01x"];
    assert_reads(OFFSET_KEY, &unknown_tag, &offset(3, Uuid::nil(), None));

    let first: [&[u8]; _] = [
        b"\0\0\0\x01y\0\0\0\x04\0\x01p\xff\xff",
        b"\0\0\0\x01\0\x01m\0\x01c\0\x01h\0\0\0\x06\0\0\0\x01s\0\0\0\x01a",
    ];
    assert_reads(GROUP_KEY, &first, &group(-1, None, 6));
    let flexible = [
        b"\0\x04\x02y\0\0\0\x04\x02p\0",
        TIME,
        b"\x02\x02m\0\x02c\x02h\0\0\0\x05\0\0\0\x06\x02s\x02a\0\0",
    ];
    let decoded = Record::decode(GROUP_KEY, Some(&flexible.concat())).unwrap();
    assert_eq!(decoded, Some(group(1000, None, 5)));
}

#[test]
fn records_of_other_group_protocols_are_passed_over() {
    assert_eq!(Record::decode(b"\0\x03\0\x01g", Some(b"anything")).unwrap(), None);
}

#[test]
fn name_too_long_for_its_length_field_is_not_written() {
    assert_eq!(Record::Group { group: "g".repeat(32_768).into(), value: None }.encode(), None);
}
