import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;

/** {@code peer member}. */
final class Member {
  private Member() {}

  static void run(Options options) {
    String protocol = options.optional("--protocol").orElse("classic");
    String assignor = options.required("--assignor");
    var settings = new HashMap<String, String>();
    settings.put("group.id", options.required("--group"));
    settings.put("group.protocol", protocol);
    settings.put("enable.auto.commit", "false");
    settings.put("allow.auto.create.topics", "false");
    if (protocol.equals("classic")) {
      settings.put("partition.assignment.strategy", assignor(assignor).getName());
      settings.put("heartbeat.interval.ms", "100");
    } else {
      settings.put("group.remote.assignor", assignor);
    }
    var inputClosed = CompletableFuture.runAsync(Member::drainInput);
    try (var consumer = options.consumer(settings)) {
      options
          .optional("--pattern")
          .ifPresentOrElse(
              pattern -> consumer.subscribe(new SubscriptionPattern(pattern)),
              () -> consumer.subscribe(List.of(options.required("--topic"))));
      Set<TopicPartition> printed = Set.of();
      while (!inputClosed.isDone()) {
        consumer.poll(Duration.ofMillis(50));
        if (!consumer.assignment().equals(printed)) {
          printed = Set.copyOf(consumer.assignment());
          print(printed);
        }
      }
    }
  }

  private static void print(Set<TopicPartition> partitions) {
    var line = JsonNodeFactory.instance.objectNode();
    partitions.stream()
        .sorted(Comparator.comparing(TopicPartition::topic).thenComparing(TopicPartition::partition))
        .forEach(owned -> line.withArrayProperty(owned.topic()).add(owned.partition()));
    System.out.println(line);
  }

  private static Class<?> assignor(String name) {
    return switch (name) {
      case "range" -> RangeAssignor.class;
      case "roundrobin" -> RoundRobinAssignor.class;
      case "sticky" -> StickyAssignor.class;
      case "cooperative-sticky" -> CooperativeStickyAssignor.class;
      default -> throw new Options.UsageException("unknown assignor " + name);
    };
  }

  private static void drainInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
