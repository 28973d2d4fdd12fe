import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Headers;

/** The JSON form in which {@code klamm consume} prints a record. */
final class RecordJson {
  private static final JsonNodeFactory JSON = JsonNodeFactory.instance;

  private RecordJson() {}

  static String of(
      TopicPartition place,
      long offset,
      long timestamp,
      byte[] key,
      byte[] value,
      Headers headers) {
    var record = JSON.objectNode();
    record.put("topic", place.topic());
    record.put("partition", place.partition());
    record.put("offset", offset);
    record.put("timestamp", timestamp < 0 ? null : Long.valueOf(timestamp));
    record.set("key", bytes(key));
    record.set("value", bytes(value));
    var list = record.putArray("headers");
    for (var header : headers) {
      list.addObject().put("key", header.key()).set("value", bytes(header.value()));
    }
    return record.toString();
  }

  private static JsonNode bytes(byte[] bytes) {
    if (bytes == null) {
      return JSON.nullNode();
    }
    try {
      var text = StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes));
      return JSON.textNode(text.toString());
    } catch (CharacterCodingException binary) {
      return JSON.objectNode().put("base64", Base64.getEncoder().encodeToString(bytes));
    }
  }
}
