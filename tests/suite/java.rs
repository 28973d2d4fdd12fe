//! The library beside Apache's Java client.

use klamm::producer::ProducerRecord;
use klamm::{Compression, Isolation, Topic};
use klamm_tests::{Testbed, within};

use crate::groups::Scene;
use crate::peer::Peer;

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn java_s_records_survive_a_copy_by_klamm_in_every_codec_and_keep_their_partitions() {
    let bed = Testbed::start().await;
    for codec in Compression::ALL {
        let (source, copy): (_, Topic) =
            (bed.topic(5).await, Topic::new(bed.topic(5).await.name()));
        let command = format!("produce --count 10000 --codec {codec} --set batch.size=500000");
        let mut written = Peer::start(&bed, source.name(), &command).finish().await;

        let producer = bed.kafka.producer().compression(codec).build().await.unwrap();
        for record in bed.records(&source).await {
            let again = ProducerRecord::new(&copy, record.key(), record.value());
            let again = again.timestamp(record.timestamp().unwrap()).headers(record.headers());
            // Keys are left to our partitioner, which must agree with Java's.
            let again =
                if record.key().is_some() { again } else { again.partition(record.partition()) };
            producer.enqueue(again).await.unwrap();
        }
        producer.close().await.unwrap();

        written.sort_by_key(|record| (record["partition"].as_i64(), record["offset"].as_i64()));
        written.iter_mut().for_each(|record| record["topic"] = copy.name().into());
        let read = Peer::start(&bed, copy.name(), "consume").finish().await;
        assert!(read.len() == 10_000 && read == written, "{codec}");
    }
}

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn read_committed_shows_exactly_what_java_s_transactions_committed() {
    let (scene, committed) = (Scene::new(1).await, ["kept-1", "plain", "kept-2", "kept-3"]);
    let Scene { bed, topic, .. } = &scene;
    let mut java = Peer::start(bed, topic.name(), "transactions");
    let script = "a send 0 gone-1, b send 0 kept-1, - send 0 plain, a send 0 gone-2, a abort, a send 0 kept-2, \
                  b commit, b send 0 gone-3, a send 0 kept-3, a commit, b abort, c send 0 open, - send 0 behind";
    for line in script.split(", ") {
        java.step(line).await;
    }
    assert_eq!(bed.values(topic).await, committed);

    let mut uncommitted = bed
        .kafka
        .consumer()
        .isolation(Isolation::ReadUncommitted)
        .subscribe(topic)
        .build()
        .await
        .unwrap();
    assert_eq!(crate::consumer::take(&mut uncommitted, 9).await, [0, 1, 2, 3, 5, 7, 8, 11, 12]);

    let mut member = scene.member().build().await.unwrap();
    crate::consumer::take(&mut member, committed.len()).await;
    java.step("c abort").await;
    assert_eq!(within(member.recv()).await.unwrap().value(), Some(&b"behind"[..]));
    while member.position(&topic.partition(0)).unwrap() < Some(14) {
        assert!(within(member.poll_progress()).await.unwrap().is_empty());
    }
    member.commit().await.unwrap();
    assert_eq!(
        bed.committed(&scene.group, &topic.partition(0)).await,
        Some(14),
        "past the last marker"
    );
}
