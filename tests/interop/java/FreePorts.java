import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Random;
import java.util.stream.Collectors;

/** {@code FreePorts COUNT} prints that many free loopback ports on one line. */
final class FreePorts {
  // Below the range that the kernel hands out, so that no client takes a port before Kafka binds.
  private static final int FIRST = 20_000;
  private static final int LAST = 32_000;

  private FreePorts() {}

  public static void main(String[] args) {
    System.out.println(
        new Random()
            .ints(1_000, FIRST, LAST)
            .distinct()
            .filter(FreePorts::isFree)
            .limit(Integer.parseInt(args[0]))
            .mapToObj(Integer::toString)
            .collect(Collectors.joining(" ")));
  }

  private static boolean isFree(int port) {
    try (var socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
      return socket.isBound();
    } catch (BindException taken) {
      return false;
    } catch (IOException e) {
      throw new IllegalStateException("cannot listen on loopback", e);
    }
  }
}
