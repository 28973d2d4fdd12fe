use crate::fixture::{Ended, Kafka};

#[test]
fn properties_file_is_read_as_editors_save_it() {
    let kafka = Kafka::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}acks = \\\r\n  1 \r\n\r\n# é\r\nenable.idempotence:TRUE".to_owned();
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        std::fs::write(&file, bytes).unwrap();
        let mut command = kafka.command("produce t --command-config");
        command.arg(file.path());
        Ended::run(command, "").code(2).says("enable.idempotence needs acks=all");
    }
}

#[test]
fn properties_count_before_and_after_the_command() {
    let kafka = Kafka::start();
    kafka
        .run("-X lingerms=1 topic -X acks=1 list -X acks=0")
        .code(2)
        .says("did you mean linger.ms");
    kafka.run("-X acks=1 produce t -X enable.idempotence=true").code(2).says("acks=all");
}

#[test]
fn secret_is_not_repeated() {
    let kafka = Kafka::start();
    for property in ["sasl.password=hunter2", "sasl.password:hunter2"] {
        assert!(
            !kafka.run(&format!("topic list -X {property}")).code(2).said().contains("hunter2")
        );
    }
}

#[test]
fn address_without_a_broker_is_named() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let kafka = Kafka { address: listener.local_addr().unwrap().to_string(), broker: None };
    std::thread::spawn(move || drop(listener.accept()));
    assert_eq!(kafka.run("topic list").code(1).says(&kafka.address).text(), "");
}
