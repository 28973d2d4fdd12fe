import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;

/** {@code peer produce}. The cycles of keys, values and headers are coprime, so all pairs occur. */
final class Produce {
  private static final long FIRST_TIMESTAMP = 1_767_225_600_000L;

  private Produce() {}

  private record Sent(ProducerRecord<byte[], byte[]> record, Future<RecordMetadata> delivery) {}

  static void run(Options options) throws ExecutionException, InterruptedException {
    String topic = options.required("--topic");
    int count = Integer.parseInt(options.required("--count"));
    Integer partition = options.optional("--partition").map(Integer::valueOf).orElse(null);
    String codec = options.optional("--codec").orElse("none");

    var sent = new ArrayList<Sent>();
    // Batches leave only when full or at close, so they hold many records however slow the JVM.
    try (var producer = options.producer(Map.of("compression.type", codec, "linger.ms", "30000"))) {
      for (int i = 0; i < count; i++) {
        var record =
            new ProducerRecord<>(topic, partition, timestamp(i), key(i), value(i), headers(i));
        sent.add(new Sent(record, producer.send(record)));
      }
    }
    for (var each : sent) {
      print(each.record(), each.delivery().get());
    }
  }

  private static void print(ProducerRecord<byte[], byte[]> record, RecordMetadata stored) {
    System.out.println(
        RecordJson.of(
            new TopicPartition(stored.topic(), stored.partition()),
            stored.offset(),
            stored.timestamp(),
            record.key(),
            record.value(),
            record.headers()));
  }

  /** Every eleventh is older than the first, which takes a negative delta within a batch. */
  private static long timestamp(int i) {
    return FIRST_TIMESTAMP + 1_000L * (i % 11 == 10 ? -i : i);
  }

  private static byte[] key(int i) {
    return switch (i % 5) {
      case 2 -> null;
      case 3 -> new byte[0];
      case 4 -> binary(i);
      default -> text("key-" + i);
    };
  }

  private static byte[] value(int i) {
    return switch (i % 7) {
      case 2 -> null;
      case 3 -> new byte[0];
      case 4 -> binary(i);
      case 5 -> text("Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n" + i);
      case 6 -> text(("long-" + i + " ").repeat(40));
      default -> text("value-" + i);
    };
  }

  private static List<Header> headers(int i) {
    return switch (i % 3) {
      case 1 -> List.of(new RecordHeader("index", text(Integer.toString(i))));
      case 2 ->
          List.of(
              new RecordHeader("hop", text("first")),
              new RecordHeader("null", null),
              new RecordHeader("hop", binary(i)));
      default -> List.of();
    };
  }

  private static byte[] text(String text) {
    return text.getBytes(UTF_8);
  }

  private static byte[] binary(int i) {
    return new byte[] {(byte) 0xff, 0, (byte) (i >> 8), (byte) i};
  }
}
