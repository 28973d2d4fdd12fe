import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.common.TopicPartition;

/** {@code peer member}. */
final class Member implements ConsumerRebalanceListener {
  private final Consumer<?, ?> consumer;

  private Member(Consumer<?, ?> consumer) {
    this.consumer = consumer;
  }

  static void run(Options options) {
    String assignors =
        Stream.of(options.required("--assignor").split(","))
            .map(name -> assignor(name).getName())
            .collect(Collectors.joining(","));
    var settings =
        Map.of(
            "group.id", options.required("--group"),
            "group.protocol", "classic",
            "partition.assignment.strategy", assignors,
            "heartbeat.interval.ms", "100",
            "enable.auto.commit", "false",
            "allow.auto.create.topics", "false");
    var topics = List.of(options.required("--topic").split(","));
    var inputClosed = CompletableFuture.runAsync(Member::drainInput);
    try (var consumer = options.consumer(settings)) {
      consumer.subscribe(topics, new Member(consumer));
      while (!inputClosed.isDone()) {
        consumer.poll(Duration.ofMillis(100));
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> added) {
    consumer.pause(added);
    var line = JsonNodeFactory.instance.objectNode();
    line.put("generation", consumer.groupMetadata().generationId());
    line.put("member", consumer.groupMetadata().memberId());
    var assignment = line.putObject("assignment");
    consumer.assignment().stream()
        .sorted(Comparator.comparing(TopicPartition::topic).thenComparing(TopicPartition::partition))
        .forEach(owned -> assignment.withArrayProperty(owned.topic()).add(owned.partition()));
    System.out.println(line);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
    // The rebalance ends in onPartitionsAssigned, which prints what is left.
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
