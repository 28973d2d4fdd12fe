import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A command's flags, and the clients that they describe. */
final class Options {
  private final Map<String, String> flags = new HashMap<>();
  private final Map<String, String> properties = new HashMap<>();

  /** Parses the flags that every command takes, and {@code own}. */
  Options(List<String> args, String... own) {
    for (int i = 0; i < args.size(); i += 2) {
      String flag = args.get(i);
      if (i + 1 == args.size()) {
        throw new UsageException(flag + " needs a value");
      }
      String value = args.get(i + 1);
      if (flag.equals("--set") && value.contains("=")) {
        String[] property = value.split("=", 2);
        properties.put(property[0], property[1]);
      } else if (List.of("--bootstrap-server", "--topic").contains(flag)
          || List.of(own).contains(flag)) {
        flags.put(flag, value);
      } else {
        throw new UsageException("cannot use " + flag + " " + value);
      }
    }
  }

  Optional<String> optional(String flag) {
    return Optional.ofNullable(flags.get(flag));
  }

  String required(String flag) {
    return optional(flag).orElseThrow(() -> new UsageException(flag + " is missing"));
  }

  KafkaProducer<byte[], byte[]> producer(Map<String, String> defaults) {
    var bytes = new ByteArraySerializer();
    return new KafkaProducer<>(settings(defaults), bytes, bytes);
  }

  KafkaConsumer<byte[], byte[]> consumer(Map<String, String> defaults) {
    var bytes = new ByteArrayDeserializer();
    return new KafkaConsumer<>(settings(defaults), bytes, bytes);
  }

  Map<String, Object> settings(Map<String, String> defaults) {
    var settings = new HashMap<String, Object>(defaults);
    settings.put("bootstrap.servers", required("--bootstrap-server"));
    settings.putAll(properties);
    return settings;
  }

  /** The command line, or a line of input, is wrong. */
  static final class UsageException extends RuntimeException {
    private static final long serialVersionUID = 1;

    UsageException(String message) {
      super(message);
    }
  }
}
