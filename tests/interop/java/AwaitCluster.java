import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.admin.Admin;

/**
 * {@code AwaitCluster BOOTSTRAP CLUSTER_ID PID...} exits with 0 once every node has joined and every
 * group coordinator answers, and with 1 if a node exits, another cluster answers or time runs out.
 */
final class AwaitCluster {
  private static final int PATIENCE_SECONDS = 180;
  private static final String OFFSETS_TOPIC = "__consumer_offsets";

  private AwaitCluster() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    CompletableFuture.delayedExecutor(PATIENCE_SECONDS, TimeUnit.SECONDS)
        .execute(() -> giveUp("no answer within " + PATIENCE_SECONDS + " s"));
    int nodes = args.length - 2;
    for (int node = 1; node <= nodes; node++) {
      String cause = "node " + node + " exited";
      ProcessHandle.of(Long.parseLong(args[node + 1]))
          .map(ProcessHandle::onExit)
          .orElse(CompletableFuture.completedFuture(null))
          .thenRun(() -> giveUp(cause));
    }

    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "default.api.timeout.ms", PATIENCE_SECONDS * 1_000,
            "reconnect.backoff.max.ms", 200,
            "retry.backoff.max.ms", 200);
    try (var admin = Admin.create(settings)) {
      if (!args[1].equals(admin.describeCluster().clusterId().get())) {
        giveUp("another cluster already listens at " + args[0]);
      }
      while (admin.describeCluster().nodes().get().size() < nodes) {
        Thread.sleep(100);
      }
      awaitCoordinators(admin);
    }
  }

  /** The first question creates the offsets topic. The client retries until a partition loads. */
  private static void awaitCoordinators(Admin admin)
      throws ExecutionException, InterruptedException {
    int partitions = 1;
    for (int partition = 0; partition < partitions; partition++) {
      // Consecutive letters hash to consecutive partitions.
      String group = Character.toString('a' + partition);
      admin.listConsumerGroupOffsets(group).all().get();
      var topics = admin.describeTopics(List.of(OFFSETS_TOPIC)).allTopicNames().get();
      partitions = topics.get(OFFSETS_TOPIC).partitions().size();
    }
  }

  private static void giveUp(String cause) {
    System.err.println("kafka: " + cause);
    Runtime.getRuntime().halt(1);
  }
}
