import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.TreeMap;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.common.TopicPartition;

/** {@code peer sticky}. */
final class Sticky {
  private Sticky() {}

  static void run() throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var json = new ObjectMapper();
    for (String line; (line = input.readLine()) != null; ) {
      System.out.println(moves(json.readTree(line)));
    }
  }

  private static long moves(JsonNode group) {
    var counts = new TreeMap<String, Integer>();
    group.get("topics").properties().forEach(t -> counts.put(t.getKey(), t.getValue().asInt()));
    var topics = List.copyOf(counts.keySet());
    var members = new TreeMap<String, Subscription>();
    for (var member : group.get("members")) {
      var subscription = new Subscription(topics, null, partitions(member), 1, Optional.empty());
      members.put("m" + members.size(), subscription);
    }
    long moves = 0;
    for (var share : new CooperativeStickyAssignor().assign(counts, members).entrySet()) {
      var owned = members.get(share.getKey()).ownedPartitions();
      moves += owned.stream().filter(partition -> !share.getValue().contains(partition)).count();
    }
    return moves;
  }

  private static List<TopicPartition> partitions(JsonNode byTopic) {
    var partitions = new ArrayList<TopicPartition>();
    for (var topic : byTopic.properties()) {
      topic.getValue().forEach(n -> partitions.add(new TopicPartition(topic.getKey(), n.asInt())));
    }
    return partitions;
  }
}
