import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;

/** {@code peer consume}. */
final class Consume {
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private Consume() {}

  static void run(Options options) {
    String topic = options.required("--topic");
    var settings =
        Map.of(
            "isolation.level", options.optional("--isolation").orElse("read_committed"),
            "allow.auto.create.topics", "false",
            "auto.offset.reset", "earliest",
            // A fetch left waiting at one partition's end would delay the next partition.
            "fetch.max.wait.ms", "10");
    try (var consumer = options.consumer(settings)) {
      var partitions =
          consumer.partitionsFor(topic).stream()
              .map(info -> info.partition())
              .sorted()
              .map(partition -> new TopicPartition(topic, partition))
              .toList();
      if (partitions.isEmpty()) {
        throw new IllegalStateException("there is no topic " + topic);
      }
      var ends = consumer.endOffsets(partitions);
      for (var partition : partitions) {
        print(consumer, partition, ends.get(partition));
      }
    }
  }

  private static void print(Consumer<byte[], byte[]> consumer, TopicPartition partition, long end) {
    consumer.assign(List.of(partition));
    var lastRecord = Instant.now();
    while (consumer.position(partition) < end) {
      var records = consumer.poll(Duration.ofMillis(100));
      for (var record : records) {
        if (record.offset() < end) {
          System.out.println(
              RecordJson.of(
                  partition,
                  record.offset(),
                  record.timestamp(),
                  record.key(),
                  record.value(),
                  record.headers()));
        }
      }
      if (!records.isEmpty()) {
        lastRecord = Instant.now();
      } else if (lastRecord.plus(PATIENCE).isBefore(Instant.now())) {
        throw new IllegalStateException(partition + " stalled before offset " + end);
      }
    }
  }
}
