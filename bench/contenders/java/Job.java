import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.management.ManagementFactory;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** The contract with the driver, which bench/job/src/lib.rs describes. */
final class Job {
  private static final int KEY_SIZE = 16;

  private Job() {}

  /** One client's whole life. */
  record Pass(String bootstrap, String topic, String group, String codec, long records) {}

  /** The time on the clock, and what was read. */
  record Outcome(long wallNanos, Tally read) {}

  /** Keys and values, each in the array of its own that the client's API takes. */
  record Dataset(byte[][] keys, byte[][] values) {
    static Dataset read(Path file, int valueSize) throws IOException {
      byte[] bytes = Files.readAllBytes(file);
      int count = bytes.length / (KEY_SIZE + valueSize);
      var dataset = new Dataset(new byte[count][], new byte[count][]);
      for (int i = 0; i < count; i++) {
        int value = i * (KEY_SIZE + valueSize) + KEY_SIZE;
        dataset.keys[i] = Arrays.copyOfRange(bytes, value - KEY_SIZE, value);
        dataset.values[i] = Arrays.copyOfRange(bytes, value, value + valueSize);
      }
      return dataset;
    }
  }

  /** A count and a checksum of records. */
  static final class Tally {
    private static final VarHandle WORDS =
        MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    long records;
    long checksum;

    void add(int partition, byte[] key, byte[] value) {
      checksum += (sum(key) << 1 | 1) * (sum(value) + partition);
      records++;
    }

    private static long sum(byte[] bytes) {
      long total = bytes.length;
      int i = 0;
      for (; i + Long.BYTES <= bytes.length; i += Long.BYTES) {
        total += (long) WORDS.get(bytes, i);
      }
      for (; i < bytes.length; i++) {
        total += bytes[i] & 0xff;
      }
      return total;
    }
  }

  public static void main(String[] args) throws IOException {
    if (args.length < 8) {
      throw new IllegalArgumentException("too few arguments; contenders are started by bench/run");
    }
    Dataset dataset =
        switch (args[0]) {
          case "produce" -> Dataset.read(Path.of(args[5]), Integer.parseInt(args[6]));
          case "consume" -> null;
          default -> throw new IllegalArgumentException("unknown workload " + args[0]);
        };
    var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    Outcome last = null;
    long cpuNanos = 0;
    for (int index = 0; 7 + index < args.length; index++) {
      String[] spec = args[7 + index].split(":");
      var pass = new Pass(args[1], spec[0], args[2] + "-" + index, args[4], Long.parseLong(spec[1]));
      long before = system.getProcessCpuTime();
      last = dataset == null ? Contender.consume(pass) : Contender.produce(pass, dataset);
      cpuNanos = system.getProcessCpuTime() - before;
    }
    System.out.printf(
        "{\"wall_ns\":%s,\"cpu_ns\":%s,\"peak_kib\":%s,\"records\":%s,\"checksum\":%s}%n",
        last.wallNanos(),
        cpuNanos,
        peakKib(),
        last.read().records,
        Long.toUnsignedString(last.read().checksum));
  }

  private static String peakKib() throws IOException {
    var words = Arrays.asList(Files.readString(Path.of("/proc/self/status")).split("\\s+"));
    return words.get(words.indexOf("VmHWM:") + 1);
  }
}
