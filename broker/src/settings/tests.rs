use super::*;

fn with(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    settings
}

fn refusal(pairs: &[(&str, &str)]) -> String {
    with(pairs).client_listeners().unwrap_err()
}

#[test]
fn every_topic_default_is_valid_and_in_its_standard_spelling() {
    for config in TopicConfig::all() {
        assert_eq!(config.validate(config.default).as_deref(), Ok(config.default));
    }
}

#[test]
fn bad_value_names_the_setting_and_changes_nothing() {
    let mut settings = Settings::default();
    for (name, value) in [
        ("num.partitions", "0"),
        ("num.partitions", "99999999999"),
        ("auto.create.topics.enable", "yes"),
        ("listeners", "localhost:9092"),
        ("listeners", "A://localhost:1,a://localhost:2"),
        ("log.dirs", "a,b"),
        ("log.segment.bytes", "1"),
        ("log.cleaner.min.cleanable.ratio", "NaN"),
    ] {
        let error = settings.set(name, value).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(value), "{error}");
    }
    assert!(settings.described().all(|(_, _, source)| source == Source::Default));
}

#[test]
fn spaces_line_ends_and_the_case_of_a_boolean_do_not_matter() {
    let settings = with(&[(" num.partitions ", " 3\r"), ("auto.create.topics.enable", "FALSE")]);
    assert_eq!((settings.default_partitions, settings.auto_create_topics), (3, false));
}

#[test]
fn settings_without_effect_are_named_and_their_values_never_described() {
    let settings = with(&[
        ("num.partitions", "3"),
        ("message.max.bytes", "100"),
        ("log.retention.ms", "1000"),
        ("ssl.key.password", "hunter2"),
    ]);
    assert_eq!(settings.ignored().collect::<Vec<_>>(), ["log.retention.ms", "ssl.key.password"]);
    assert!(settings.described().all(|(_, value, _)| value != "hunter2"));
    assert!(!format!("{settings:?}").contains("hunter2"));
}

#[test]
fn topic_config_outranks_the_brokers_setting() {
    let settings = with(&[("message.max.bytes", "100"), ("log.index.interval.bytes", "7")]);
    let topic = settings.for_topic(&[("max.message.bytes".into(), "200".into())].into());
    assert_eq!((topic.max_message_bytes, topic.index_interval_bytes), (200, 7));
    assert_eq!(topic.segment_bytes, 1 << 30);
}

#[test]
fn listening_beyond_loopback_is_refused() {
    for listener in ["0.0.0.0:1", ":1", "[::]:1", "192.0.2.1:1", "broker.invalid:1"] {
        let reason = refusal(&[("listeners", &format!("PLAINTEXT://{listener}"))]);
        assert!(reason.contains("--allow-unauthenticated"), "{reason}");
    }
}

#[test]
fn listener_that_should_be_secure_is_never_served_in_plaintext() {
    assert!(refusal(&[("listeners", "SASL_SSL://localhost:1")]).contains("not PLAINTEXT"));
    let mapped = [("listener.security.protocol.map", "PLAINTEXT:SSL")];
    assert!(refusal(&mapped).contains("not PLAINTEXT"));
}

#[test]
fn single_node_file_for_kafka_is_accepted() {
    let settings = with(&[
        ("process.roles", "broker,controller"),
        ("broker.id", "7"),
        ("controller.quorum.voters", "7@localhost:9093"),
        ("listeners", "inside://localhost:9092, CONTROLLER://:9093"),
        ("advertised.listeners", "INSIDE://[::1]:19092"),
        ("controller.listener.names", "CONTROLLER"),
        ("listener.security.protocol.map", "CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT,SSL:SSL"),
    ]);
    assert_eq!(settings.check(), Ok(()));
    let [listener] = settings.client_listeners().unwrap()[..] else { panic!("one is for clients") };
    let advertised = settings.advertised(listener, "127.0.0.1:9092".parse().unwrap());
    assert_eq!(advertised.to_string(), "[::1]:19092");
}

#[test]
fn several_voters_are_refused() {
    assert!(with(&[("controller.quorum.voters", "1@a:1,2@b:1")]).check().is_err());
}

#[test]
fn later_log_dir_counts_over_an_earlier_one() {
    let mut settings = Settings::default();
    settings.set("log.dir", "first").unwrap();
    settings.set("log.dir", "second").unwrap();
    assert_eq!(settings.data_directory, PathBuf::from("second"));
}

#[test]
fn consumer_groups_settings_are_read_and_checked() {
    let class = "org.apache.kafka.coordinator.group.assignor.RangeAssignor";
    let settings = with(&[("group.consumer.assignors", &format!("{class}, Uniform"))]);
    assert_eq!(settings.consumer_group_assignors, [ServerAssignor::Range, ServerAssignor::Uniform]);
    for list in ["", "sticky"] {
        assert!(Settings::default().set("group.consumer.assignors", list).is_err());
    }
    assert!(with(&[("group.consumer.session.timeout.ms", "5000")]).check().is_err());
}
