import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** {@code peer transactions}. No producer is ever closed, since closing aborts what is open. */
final class Transactions {
  private static final String PLAIN = "-";

  private final Options options;
  private final String topic;
  private final Admin admin;
  private final Map<String, Producer<byte[], byte[]>> producers = new HashMap<>();
  private final Set<String> open = new HashSet<>();

  private Transactions(Options options) {
    this.options = options;
    this.topic = options.required("--topic");
    this.admin = Admin.create(options.settings(Map.of()));
  }

  static void run(Options options) throws ExecutionException, InterruptedException, IOException {
    var transactions = new Transactions(options);
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      if (!line.isBlank()) {
        System.out.println(transactions.step(line.strip()));
      }
    }
  }

  private String step(String line) throws ExecutionException, InterruptedException {
    String[] words = line.split(" +", 4);
    String name = words[0];
    if (words.length == 4 && words[1].equals("send")) {
      return Long.toString(send(name, Integer.parseInt(words[2]), words[3]));
    }
    if (words.length != 2 || !open.remove(name)) {
      throw new Options.UsageException("not a send, nor the end of an open transaction: " + line);
    }
    switch (words[1]) {
      case "commit" -> producers.get(name).commitTransaction();
      case "abort" -> producers.get(name).abortTransaction();
      default -> throw new Options.UsageException("unknown step: " + line);
    }
    awaitMarkers(transactionalId(name));
    return "ok";
  }

  private long send(String name, int partition, String value)
      throws ExecutionException, InterruptedException {
    var producer = producers.computeIfAbsent(name, this::connect);
    if (!name.equals(PLAIN) && open.add(name)) {
      producer.beginTransaction();
    }
    var record = new ProducerRecord<byte[], byte[]>(topic, partition, null, value.getBytes(UTF_8));
    return producer.send(record).get().offset();
  }

  private Producer<byte[], byte[]> connect(String name) {
    if (name.equals(PLAIN)) {
      return options.producer(Map.of());
    }
    var producer =
        options.producer(
            Map.of("transactional.id", transactionalId(name), "transaction.timeout.ms", "900000"));
    producer.initTransactions();
    return producer;
  }

  private String transactionalId(String name) {
    return topic + "-" + name;
  }

  /** The coordinator answers before it writes the markers, which would leave offsets to chance. */
  private void awaitMarkers(String id) throws ExecutionException, InterruptedException {
    var complete = Set.of(TransactionState.COMPLETE_COMMIT, TransactionState.COMPLETE_ABORT);
    for (int attempt = 0; attempt < 3_000; attempt++) {
      var transaction = admin.describeTransactions(List.of(id)).description(id).get();
      if (complete.contains(transaction.state())) {
        return;
      }
      Thread.sleep(10);
    }
    throw new IllegalStateException("transaction " + id + " never completed");
  }
}
