import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Apache's Java client, with large batches and polls. */
final class Contender {
  private static final Callback EXIT_ON_FAILURE =
      (stored, failure) -> {
        if (failure != null) {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        }
      };

  private Contender() {}

  static Job.Outcome produce(Job.Pass pass, Job.Dataset dataset) {
    var settings = connectionSettings(pass);
    settings.put("acks", "all");
    settings.put("enable.idempotence", true);
    settings.put("compression.type", pass.codec());
    settings.put("linger.ms", 10);
    settings.put("batch.size", 256 << 10);
    settings.put("max.request.size", 4 << 20);
    // With the default of 32 MiB, waiting records live long enough to burden the collector.
    settings.put("buffer.memory", 8L << 20);
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      producer.send(record(pass, dataset, 0), EXIT_ON_FAILURE);
      producer.flush();
      long started = System.nanoTime();
      for (long i = 1; i < pass.records(); i++) {
        producer.send(record(pass, dataset, i), EXIT_ON_FAILURE);
      }
      producer.flush();
      return new Job.Outcome(System.nanoTime() - started, new Job.Tally());
    }
  }

  private static ProducerRecord<byte[], byte[]> record(Job.Pass pass, Job.Dataset dataset, long i) {
    int index = (int) (i % dataset.keys().length);
    return new ProducerRecord<>(pass.topic(), dataset.keys()[index], dataset.values()[index]);
  }

  static Job.Outcome consume(Job.Pass pass) {
    var settings = connectionSettings(pass);
    settings.put("group.id", pass.group());
    settings.put("auto.offset.reset", "earliest");
    settings.put("isolation.level", "read_committed");
    settings.put("check.crcs", true);
    settings.put("max.poll.records", 10_000);
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      consumer.subscribe(List.of(pass.topic()));
      var read = new Job.Tally();
      long started = 0;
      while (read.records < pass.records()) {
        var records = consumer.poll(Duration.ofSeconds(1));
        if (read.records == 0) {
          started = System.nanoTime();
        }
        for (var record : records) {
          read.add(record.partition(), record.key(), record.value());
        }
      }
      consumer.commitSync();
      return new Job.Outcome(System.nanoTime() - started, read);
    }
  }

  private static Map<String, Object> connectionSettings(Job.Pass pass) {
    var settings = new HashMap<String, Object>();
    settings.put("bootstrap.servers", pass.bootstrap());
    settings.put("enable.metrics.push", false);
    // Leaves the sockets' buffers to the kernel, as the other contenders do.
    settings.put("send.buffer.bytes", -1);
    settings.put("receive.buffer.bytes", -1);
    return settings;
  }
}
